import re

import msgspec
import pytest

from apps.puppet.parsing import apart, logs, plain_yaml
from apps.puppet.parsing import report as reading
from apps.puppet.parsing.plain_yaml import Unreadable, load
from tests.support.puppet_reports import (
    ALIAS_BOMB,
    SECRET,
    fixture,
    large_report,
    report,
    with_diff,
    with_log,
)


def read(body, **options):
    return reading.read_report(body.encode(), **options)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("compile_failure", "Could not find class ::no_such_class"),
        ("compile_failure_cached_catalog", "Could not find class ::no_such_class"),
        ("enc_failure", "Failed to find web01.example.test via exec"),
        ("dependency_cycle", "Found 1 dependency cycle."),
        ("failed_with_skipped", "Exec[migrate] failed: returned 1 instead of one of [0]."),
    ],
)
def test_the_summary_gives_the_first_thing_that_went_wrong(name, words):
    assert words in read(fixture(name)).summary


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        (
            f"Parameter password failed on User[a]: {SECRET} is bad (file: a.pp, line: 1)",
            "Parameter password failed on User[a]: … (file: a.pp, line: 1)",
        ),
        (f"parameter 'p' expects a match for Pattern[/a/], got '{SECRET}'", "for Pattern[/a/], got …"),
        (f"The value '{SECRET}' cannot be converted to Numeric.", "The value … cannot be converted to Numeric"),
        (f"The string '{SECRET}' cannot be converted to Integer", "The string … cannot be converted to Integer"),
        (f'Munging failed for value "{SECRET}" in class key: bad', "Munging failed for value …"),
        (f"cannot reach https://db:{SECRET}@db.test/", "https://db:…@db.test/"),
        (f"the classifier failed\n{SECRET}", "the classifier failed"),
    ],
)
def test_a_catalogs_error_is_given_without_the_values_that_it_quotes(said, shown):
    run = read(with_log(report(transaction_completed="false"), f"Failed to apply catalog: {said}", "err"))
    assert run.error.endswith(f"{shown}.")


def test_a_run_that_broke_off_has_failed_though_nothing_counts_a_failure():
    run = read(report(transaction_completed="false"))
    assert (run.state, run.counts["failed"], run.summary) == ("failed", 0, "Puppet did not finish the run.")


def test_an_error_in_the_log_fails_a_run_that_puppet_calls_unchanged():
    said = f"Failed to generate additional resources using 'eval_generate': {SECRET}"
    run = read(with_log(report(), said, "err", "/Stage[main]/Web/File[/srv/www]"))
    assert run.state == "failed"
    assert run.summary == "File[/srv/www] logged an error: Failed to generate additional resources."


def test_a_cached_catalog_that_was_asked_for_is_no_failure():
    run = read(report(cached_catalog_status="explicitly_requested"))
    assert (run.state, len(run.warnings)) == ("unchanged", 1)


def test_totals_come_from_the_metrics_when_resources_are_left_out():
    run = read(re.sub(r"(?ms)^resource_statuses:.*?^(?=\w)", "resource_statuses: {}\n", fixture("failed_with_skipped")))
    assert (run.events, run.resources, run.counts["failed"], run.counts["skipped"]) == ([], 11, 1, 2)


def test_a_change_is_unknown_in_a_format_that_has_no_corrective_flag():
    assert read(re.sub(r"(?m)^ *corrective_change:.*\n", "", fixture("corrective"))).state == "unknown"


@pytest.mark.parametrize("name", ["corrective", "intentional"])
def test_a_change_that_puppet_could_not_compare_is_unknown(name):
    assert read(re.sub(r"(?m)^( +corrective_change:).*$", r"\1", fixture(name))).state == "unknown"


def test_a_change_to_a_sensitive_value_is_unknown():
    assert [event.change for event in read(fixture("sensitive")).events] == ["unknown"]


def test_facters_error_hides_no_failure_and_is_not_taken_for_its_cause():
    run = read(with_log(fixture("compile_failure"), "no such file", "err", "Facter"))
    assert (run.state, "no_such_class" in run.summary, run.warnings[0][:6]) == ("failed", True, "Facter")


@pytest.mark.parametrize(
    "time",
    [
        "'2017-07-29T23:17:01.500000000+00:00'",
        "2017-07-29T23:17:01.500000000+00:00",
        "2017-07-30 01:17:01.500000000 +02:00",
        "2017-07-29 23:17:01.5 Z",
        "2017-07-29 23:17:01.5",
    ],
)
def test_a_time_is_read_quoted_or_not(time):
    assert read(report(time=time)).started == 1501370221.5


def test_the_wanted_checksum_is_decoded_and_other_values_are_not():
    (content,) = read(fixture("corrective")).events
    assert content.after.startswith("{sha256}732322f3")
    assert [event.after for event in read(fixture("noop_pending")).events][1] == "file"


def test_nul_and_terminal_codes_leave_every_string():
    dirty = r'"a\0b\e[31mc"'
    fields = r"(?m)^( *(?:title|file|property|previous_value|source|environment)):.*$"
    body = re.sub(fields, lambda found: f"{found[1]}: {dirty}", fixture("nul_output"))
    run = read(body.replace("      - '0'\n", f"      - {{{dirty}: {dirty}}}\n"))

    assert (run.environment, run.events[0].path, run.logs[0].message) == ("a\ufffdbc", "a\ufffdbc", "a\ufffdb red")
    assert not re.search(rb"\\u0000|\\u001b", msgspec.json.encode(run))


def test_a_diff_goes_to_its_event_or_is_dropped():
    body = with_diff(fixture("corrective"))
    kept, dropped = read(body), read(body, keep_diffs=False)

    assert kept.events[0].diff.endswith(f"+pw={SECRET}\n")
    assert SECRET not in str(kept.logs)
    assert SECRET not in str(dropped)
    assert dropped.logs[0].message == logs.DIFF_DROPPED


def test_too_many_events_and_lines_are_cut_with_the_failures_kept_and_the_counts_whole(monkeypatch):
    monkeypatch.setattr(reading, "MOST_EVENTS", 3)
    monkeypatch.setattr(logs, "MOST_LINES", 2)
    body, changed = large_report(10_000)

    run = read(body)

    assert [event.status for event in run.events] == ["failed", "changed", "changed"]
    assert [line.level for line in run.logs] == ["err", "err"]
    assert run.counts["intentional"] == changed
    assert run.warnings[0] == f"Only 3 of its {changed + 3} events are kept, failures first."


def test_no_tag_builds_an_object(tmp_path):
    made = tmp_path / "made"
    body = (
        f"a: !!python/object/apply:os.mkdir ['{made}']\nb: !!python/name:os.system ''\n"
        "c: !ruby/object:Puppet::Util::Log {level: !ruby/sym err}\nd: !binary aGn/\ne: !!timestamp 2001-01-01\n"
    )
    plain = {"a": [str(made)], "b": "", "c": {"level": "err"}, "d": "hi\ufffd", "e": "2001-01-01"}
    assert load(body.encode()) == plain
    assert not made.exists()


def test_aliases_within_the_bounds_are_followed():
    assert load(b"a: &tags [x, 1]\nb: *tags\nc: &n 1.5\nd: *n") == {"a": ["x", 1], "b": ["x", 1], "c": 1.5, "d": 1.5}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (ALIAS_BOMB, "more than 3,000,000 values"),
        (f"a: &a {'x' * 50_000}\nb: [{'*a,' * 2000}]", "more than 64 MiB of text"),
        ("a: &a [*a]", "names nothing that ends before it"),
        ("[" * 50 + "]" * 50, f"nested more than {plain_yaml.MOST_DEPTH} deep"),
        (f"host: a\npassword: '{SECRET}", "not valid YAML on line"),
        ("host: \0", "control characters"),
        ("a: 1\n---\nb: 2", "more than one YAML document"),
        ("<html>Hello</html>", "it has no host, time, status"),
        ("", "it has no host, time, status"),
        (report(status="fine"), "its status is none of"),
        (report(host="../etc"), "Its host is not a name"),
        (report(time="yesterday"), "Its time is not a date"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_body_that_cannot_be_read_says_why_without_quoting_it(body, reason):
    with pytest.raises(Unreadable, match=reason) as raised:
        read(body)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("odd", ["", "7", "[[1], {a: b}]", "{a: [1], values: [1, [a], [[], b, c]]}"])
def test_parts_of_the_wrong_type_are_passed_over(odd):
    parts = f"logs: {odd}\nmetrics: {{events: {odd}}}\nresource_statuses: {{a: {odd}, b: {{events: {odd}}}}}"
    run = read(f"host: a\ntime: 2020-01-01\nstatus: failed\nenvironment: {odd}\n{parts}")
    assert (run.state, run.events) == ("failed", [])


def test_a_large_body_is_read_apart_with_the_same_result():
    body = with_diff(large_report(apart.LARGEST_READ_IN_PLACE)[0])
    assert apart.read_within_limits(body.encode(), keep_diffs=True) == read(body)


def test_a_body_that_takes_too_long_is_given_up(monkeypatch):
    monkeypatch.setattr(apart, "MOST_SECONDS", 0.001)
    with pytest.raises(Unreadable, match="took more than"):
        apart.read_within_limits(b" " * (apart.LARGEST_READ_IN_PLACE + 1), keep_diffs=True)
