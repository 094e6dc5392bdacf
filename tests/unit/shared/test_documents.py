import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab_agent.shared.documents import decode, parse_json, parse_json_or_hcl
from trimtab_agent.shared.durations import parse_duration
from trimtab_agent.shared.hcl import parse_hcl
from trimtab_agent.shared.tree import BadInput, Table


def plain(value):
    if isinstance(value, Table):
        return [(entry.key, plain(entry.value)) for entry in value.entries]
    return [plain(item) for item in value] if isinstance(value, list) else value


def test_hcl_keeps_repeated_blocks_in_order_with_their_lines():
    table = parse_hcl('# note\nservice "a" { policy = "deny" }\n/* two\nlines */ "service" "a" {\n policy = "write"\n}')

    assert plain(table) == [("service", [("a", [("policy", level)])]) for level in ("deny", "write")]
    assert [entry.line for entry in table.entries] == [2, 4]


def test_hcl_reads_every_kind_of_value():
    text = 'a = 1, b = -2.5 // note\nc = true\nd = ["x", { e = "\\u00e9\\n\\"" },]\nf = <<-END\n  one\n    two\n  END\n'

    assert plain(parse_hcl(text)) == [
        ("a", 1),
        ("b", -2.5),
        ("c", True),
        ("d", ["x", [("e", 'é\n"')]]),
        ("f", "one\n  two\n"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a = 1\nservice "x" {\n b = 2\n', "line 2: this '{' is never closed"),
        ('a = 1\nb = "open\n', "line 2: a string is never closed"),
        ("a = 1\n/* open", "line 2: a comment is never closed"),
        ("a = secret", "line 1: expected a value (text goes in double quotes), found a word"),
        ("a = [1 2]", "line 1: expected ',' or ']', found a number"),
        ("a\nb = 1", "line 1: expected '=' or '{' after the key"),
        ("a = 1 }", "line 1: expected a key, found '}'"),
        ("a = \u201cx\u201d", "line 1: there is a curly quote here"),
        ("a = " + "[" * 5000, "line 1: nested more than 16 levels deep"),
        ("a " * 5000, "line 1: nested more than 16 levels deep"),
        ('{"a": 1,\n}', "line 1: not valid JSON at column 8: a comma follows the last item"),
        ('{"a": "NaN",\n"b": NaN}', "line 2: not valid JSON: NaN is not a number"),
        ('// note\n{"a": 1}', "line 2: expected a key, found '{'; if this is JSON, remove the comment"),
        ('{"a": ' + "[" * 17 + "]" * 17 + "}", "nested more than 16 levels deep"),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(BadInput) as raised:
        parse_json_or_hcl(text)
    assert str(raised.value).startswith(message)


def test_bytes_that_are_not_utf_8_are_refused_with_the_cure():
    with pytest.raises(BadInput, match="line 2: not UTF-8 text; save it as UTF-8"):
        decode('a = 1\nb = "é"'.encode("latin-1"))


@given(st.text(alphabet='ab1 \n"\\{}[]=,#/*<-.u', max_size=40))
def test_any_text_gives_a_table_or_a_named_fault(text):
    with contextlib.suppress(BadInput):
        assert isinstance(parse_json_or_hcl(text), Table)


@given(st.dictionaries(st.text("abc-_ ", max_size=4), st.integers(-999, 999) | st.booleans() | st.text('aé"\\\n')))
def test_hcl_and_json_read_the_same_values_alike(values):
    hcl = "\n".join(f"{json.dumps(key)} = {json.dumps(value)}" for key, value in values.items())

    assert plain(parse_hcl(hcl)) == plain(parse_json(json.dumps(values))) == list(values.items())


@pytest.mark.parametrize(
    ("text", "seconds"), [("1h30m", 5400), ("1.5h", 5400), ("90000ms", 90), ("10m0s", 600), ("0", 0)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "10", "-1s", "1d", "s", "1s ", "9999999999h"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="expected a duration"):
        parse_duration(text)
