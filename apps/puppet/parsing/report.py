"""Works out what a run amounts to. The report's own `status` calls some failures "unchanged"."""

import re
from typing import Any

import msgspec

from apps.puppet.parsing import failures, logs, values
from apps.puppet.parsing.events import read_events
from apps.puppet.parsing.logs import LogLine
from apps.puppet.parsing.plain_yaml import Unreadable, load
from trimtab_agent.shared import runs
from trimtab_agent.shared.text import HOST_NAME, HOST_NAME_RULE

MOST_EVENTS = 1000
USES_THE_CACHE = "The node is set to use its cached catalog, so it asked for no new one."
_LARGEST_METRIC = 10**9
_STATUSES = ("failed", "changed", "unchanged")
_KEPT_FIRST = {runs.FAILED: 0, runs.CORRECTIVE: 1, runs.SKIPPED: 3}
_HOST_LINE = re.compile(rf"^ {{0,2}}host: ['\"]?({HOST_NAME})['\"]?$".encode(), re.MULTILINE)


class Report(msgspec.Struct, frozen=True):
    node: str
    transaction: str
    started: float  # by the node's clock
    seconds: float
    environment: str
    puppet_version: str
    configuration_version: str
    state: str
    noop: bool
    resources: int
    counts: dict[str, int]
    pending_corrective: int
    error: str  # why it got no new catalog, or broke off
    summary: str
    warnings: list[str]
    events: list[runs.Event]
    logs: list[LogLine]


def read_report(body: bytes, *, keep_diffs: bool = True) -> Report:
    """Raises Unreadable."""
    document = load(body)
    node, started = _node_and_time(document)
    log = [logs.read_line(entry, keep_diffs=keep_diffs) for entry in values.mappings(document.get("logs"))]
    events = list(read_events(values.mapping(document.get("resource_statuses")), log))
    metrics = _metrics(document)
    counts = _counts(events, metrics)
    error, summary = _failure(document, metrics, events, log, counts[runs.FAILED])
    kept_events = sorted(events, key=_importance)[:MOST_EVENTS] if len(events) > MOST_EVENTS else events
    in_events = {event.diff for event in kept_events}
    rest_of_log = [line for line in log if not (line.is_diff and line.message in in_events)]
    kept_log = logs.worth_keeping(rest_of_log)
    return Report(
        node=node,
        transaction=values.line(document.get("transaction_uuid")),
        started=started,
        seconds=metrics.get("time.total", 0),
        environment=values.line(document.get("environment")),
        puppet_version=values.line(document.get("puppet_version"), 60),
        configuration_version=values.line(document.get("configuration_version"), 60),
        state=runs.state_of(counts, summary),
        noop=document.get("noop") is True,
        resources=int(metrics.get("resources.total", len(values.mapping(document.get("resource_statuses"))))),
        counts=counts,
        pending_corrective=sum((event.status, event.change) == (runs.PENDING, runs.CORRECTIVE) for event in events),
        error=error,
        summary=summary,
        warnings=[
            *failures.facter_warnings(log),
            *_about_the_cache(document),
            *_left_out("events", len(kept_events), len(events)),
            *_left_out("log lines", len(kept_log), len(rest_of_log)),
        ],
        events=kept_events,
        logs=kept_log,
    )


def node_named_in(start: bytes) -> str:
    """Whose report a body that cannot be read seems to be."""
    found = _HOST_LINE.search(start)
    return found[1].decode().lower() if found else ""


def _node_and_time(document: Any) -> tuple[str, float]:
    if missing := [key for key in ("host", "time", "status") if values.mapping(document).get(key) is None]:
        raise Unreadable(f"It is not a Puppet report: it has no {', '.join(missing)}.")
    if values.word(document["status"]) not in _STATUSES:
        raise Unreadable(f"It is not a Puppet report: its status is none of {', '.join(_STATUSES)}.")
    node, started = values.line(document["host"], 300), values.moment(document["time"])
    if not re.fullmatch(HOST_NAME, node):
        raise Unreadable(f"Its host is not a name of {HOST_NAME_RULE}.")
    if started is None:
        raise Unreadable("Its time is not a date and time since 1970.")
    return node.lower(), started


def _metrics(document: dict[str, Any]) -> dict[str, float]:
    """By names such as events.failure. Puppet gives each as [name, label, number]."""
    found = {}
    for group in ("resources", "events", "time"):
        listed = values.mapping(values.mapping(document.get("metrics")).get(group)).get("values")
        for triple in listed if isinstance(listed, list) else ():
            match triple:
                case [str(name), _, int(number) | float(number)] if 0 <= number <= _LARGEST_METRIC:
                    found[f"{group}.{name}"] = float(number)
    return found


def _counts(events: list[runs.Event], metrics: dict[str, float]) -> dict[str, int]:
    """Puppet may leave resources out of a report, but never out of its metrics."""
    counts = runs.count(events)
    listed_changes = sum(event.status == runs.CHANGED for event in events)
    counts[runs.UNKNOWN] += max(int(metrics.get("events.success", 0)) - listed_changes, 0)
    totals = {runs.FAILED: "events.failure", runs.PENDING: "events.noop", runs.SKIPPED: "resources.skipped"}
    return counts | {name: max(counts[name], int(metrics.get(metric, 0))) for name, metric in totals.items()}


def _failure(
    document: dict[str, Any], metrics: dict[str, float], events: list[runs.Event], log: list[LogLine], failed: int
) -> tuple[str, str]:
    """The error and the summary. Both are empty for a run that did not fail."""
    errors = [line for line in log if line.is_error and not line.is_from_facter]
    says_failed = values.word(document["status"]) == "failed"
    applied_nothing = not (document.get("resource_statuses") or metrics.get("resources.total"))
    fell_back = values.word(document.get("cached_catalog_status")) == "on_failure"
    if fell_back or document.get("transaction_completed") is False or (says_failed and applied_nothing):
        error = failures.catalog_error(errors, applied_nothing=applied_nothing)
        return error, error
    if says_failed or errors or failed or metrics.get("resources.failed") or metrics.get("resources.failed_to_restart"):
        return "", failures.resource_failure(events, errors, failed)
    return "", ""


def _importance(event: runs.Event) -> int:
    return _KEPT_FIRST.get(event.status, _KEPT_FIRST.get(event.change, 2))


def _about_the_cache(document: dict[str, Any]) -> list[str]:
    match values.word(document.get("cached_catalog_status")):
        case "on_failure":
            return [
                f"The node fell back on its cached catalog. Puppet calls this run {values.word(document['status'])}."
            ]
        case "explicitly_requested":
            return [USES_THE_CACHE]
    return []


def _left_out(what: str, kept: int, of: int) -> list[str]:
    return [f"Only {kept:,} of its {of:,} {what} are kept, failures first."] if kept < of else []
