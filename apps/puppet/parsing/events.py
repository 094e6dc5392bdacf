"""Puppet's events, in the shape of Trimtab's own."""

from collections.abc import Iterator
from typing import Any

from apps.puppet.parsing import values
from apps.puppet.parsing.logs import LogLine
from trimtab_agent.shared import runs

_STATUS = {"success": runs.CHANGED, "failure": runs.FAILED, "noop": runs.PENDING}  # an audit changes nothing


def reference(event: runs.Event) -> str:
    return f"{event.type}[{event.path}]"


def read_events(resources: dict[str, Any], log: list[LogLine]) -> Iterator[runs.Event]:
    diffs = {line.resource: line.message for line in log if line.is_diff}
    for name, resource in resources.items():
        if isinstance(resource, dict) and any(map(resource.get, ("events", "skipped", "failed", "failed_to_restart"))):
            yield from _events_of(name, resource, diffs)


def _events_of(name: str, resource: dict[str, Any], diffs: dict[str, str]) -> Iterator[runs.Event]:
    kind = values.line(resource.get("resource_type") or name.partition("[")[0])
    title = values.line(resource.get("title") or name.partition("[")[2].removesuffix("]"), values.LONGEST_VALUE)
    origin = ":".join(filter(None, (values.line(resource.get("file")), values.line(resource.get("line")))))
    statuses = set()
    for event in values.mappings(resource.get("events")):
        if status := _STATUS.get(values.word(event.get("status"))):
            statuses.add(status)
            changed = values.line(event.get("property"))
            yield runs.Event(
                kind,
                title,
                changed,
                status,
                change="" if status == runs.FAILED else _change(event),
                before=values.property_value(event.get("previous_value")),
                after=values.property_value(event.get("desired_value")),
                diff=diffs.pop(f"{kind}[{title}]", "") if changed == "content" else "",
                message=values.text(event.get("message")),
                origin=origin,
            )
    if runs.FAILED not in statuses and True in (resource.get("failed"), resource.get("failed_to_restart")):
        yield runs.Event(kind, title, "", runs.FAILED, origin=origin)
    elif resource.get("skipped") is True:
        yield runs.Event(kind, title, "", runs.SKIPPED, origin=origin)


def _change(event: dict[str, Any]) -> str:
    """The flag is null where Puppet could not compare, and missing before 4.6. It is always false for a secret."""
    corrective = event.get("corrective_change")
    if corrective is True:
        return runs.CORRECTIVE
    return runs.INTENTIONAL if corrective is False and event.get("redacted") is not True else runs.UNKNOWN
