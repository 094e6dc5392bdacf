import contextlib
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab_agent.shared.consul_reads import parse_read
from trimtab_agent.shared.consul_selectors import HEALTH_ENTRY
from trimtab_agent.shared.filters import matching, parse_filter
from trimtab_agent.shared.tree import BadInput

ENTRY = {
    "Service": {"Service": "web", "Port": 80, "Tags": ("a", "b"), "Meta": {"team-name": 'say "hi"'}, "Connect": {}},
    "Checks": [{"Status": "passing"}, {"Status": "critical"}],
}


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("", True),
        ('Service.Port == "80" and Service.Service!=db', True),
        ("a in Service.Tags and Service.Tags not contains A", True),
        ("we in Service.Service", True),
        ('Service.Meta["team-name"] == `say "hi"`', True),
        (r'Service["Meta"]["team-name"] contains "\"hi"', True),
        ('Service.Meta.absent == ""', False),
        ("Service.Meta.absent != x", True),
        ("Service.Tags is not empty and Service.TaggedAddresses is empty", True),
        ('Service.Kind == "" and Service.Connect.Native == false', True),
        ("Checks.Status == passing and Checks.Status != passing", True),
        ("not Checks.Status == passing", False),
        ("Service.Port == 80 or Service.Port == 1 and Service.Port == 2", True),
        ("(Service.Port == 80 or Service.Port == 1) and Service.Port == 2", False),
        ("Service.Service matches e and Service.Service not matches `^e`", True),
        ("Service.Service matches `(?i)^[[:upper:]]{3}$` and Service.Service matches ``", True),
        (r'Service.Service matches "^\\pL+\\z"', True),
        ("Checks.Status matches `^crit` and Checks.Status not matches `^crit`", True),
        ("Service.Meta.absent matches `.*`", False),
        ("Service.Meta.absent not matches x", True),
    ],
)
def test_an_expression_means_what_it_does_in_consul(text, matches):
    assert bool(matching(parse_filter(text, HEALTH_ENTRY), [ENTRY])) is matches


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("service.port == 80", 'the selector "service.port" is unknown'),
        ("Service.Port == x", "is a whole number"),
        ("Service.Tags == a", '"==" cannot be used with "Service.Tags"'),
        ("Service.Tags matches a", '"matches" cannot be used with "Service.Tags"'),
        ("Service.Service matches `(w`", "missing \\)"),
        (r"Service.Service matches `(w)\1`", "invalid escape sequence"),
        ("Service.Service matches `(?=w)`", "invalid perl operator"),
        (r"Service.Service matches `\pL{1000}`", "pattern too large"),
        (r'Service.Service matches "\ud800"', "broken Unicode"),
        (" or ".join(["Service.ID matches a"] * 9), "more than 8 patterns"),
        ("Service.Service == a-b", 'but found "-"'),
        ('Service.Service == "web', "expected a selector or a value"),
        ("(Service.Port == 80", "but found the end"),
        ("(" * 2000, "nested more than 16"),
        ("not " * 1000, "nested more than 16"),
        (" or ".join(["Service.Port == 1"] * 65), "more than 64 comparisons"),
        ("x" * 4097, "longer than 4096"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_expression_is_refused_with_its_cause(text, message):
    with pytest.raises(BadInput, match=message):
        parse_filter(text, HEALTH_ENTRY)


WORDS = 'Service.Port|Service.Meta|Checks|.Status|["k"]|==|!=|in|not|is|empty|contains|and|or|(|)|1|-1.5|x|"|`|\\|.|['


@given(st.lists(st.sampled_from([*WORDS.split("|"), "Service.ID matches"]), max_size=8))
def test_any_text_is_refused_or_can_be_evaluated(words):
    with contextlib.suppress(BadInput):
        assert matching(parse_filter(" ".join(words), HEALTH_ENTRY), [ENTRY]) in ([], [ENTRY])


def outputs_matching(pattern, outputs):
    entries = [{"Checks": [{"Output": output}]} for output in outputs]
    return matching(parse_filter(f"Checks.Output matches `{pattern}`", HEALTH_ENTRY), entries)


def test_a_pattern_that_backtracks_elsewhere_is_answered():
    assert outputs_matching("^(a+)+$", ["a" * 4000 + "!", "a" * 4000]) == [{"Checks": [{"Output": "a" * 4000}]}]


def test_a_large_pattern_is_refused_only_on_much_text():
    pattern, long = "[ab]*a[ab]{999}c", "ab" * 2000

    assert outputs_matching(pattern, [long] * 1000) == []
    with pytest.raises(BadInput, match="too large for so much text"):
        outputs_matching(pattern, (f"{number}{long}" for number in range(1000)))


def test_a_usual_pattern_goes_over_a_large_fleet():
    assert len(outputs_matching(r"^web-\d*7\.example\.org$", (f"web-{n}.example.org" for n in range(20_000)))) == 2000


def test_questions_differ_by_their_filter_so_that_answers_can_be_cached():
    texts = ("Node == a", "Node==a", "Node != a", "")

    assert len({parse_read("catalog/nodes", [("filter", text)], "dc1").question for text in texts}) == 3


@pytest.mark.parametrize("text", ['Service.ID == "a', 'Service.ID == "a\\"', "Service.ID == `a", 'Service.ID == "'])
def test_an_unclosed_text_is_refused(text):
    with pytest.raises(BadInput, match="expected a selector or a value"):
        parse_filter(text, HEALTH_ENTRY)


def test_an_unclosed_text_is_scanned_once():
    started = time.thread_time()
    for _ in range(20):
        with pytest.raises(BadInput):
            parse_filter('"\\' * 2048, HEALTH_ENTRY)
    assert time.thread_time() - started < 0.5
