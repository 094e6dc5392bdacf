"""Fits a run's result into a report that the protocol takes."""

from collections.abc import Sequence
from uuid import UUID

import msgspec
from msgspec.structs import replace

from trimtab_agent.config.result import Result, storable_json
from trimtab_agent.shared import runs
from trimtab_agent.shared.runs import Event, Leftover, RunReport
from trimtab_agent.shared.text import MAX_NAME, clip_output, storable

MOST_WARNINGS = 100


def report_of(result: Result, run_id: UUID, most_bytes: int) -> RunReport:
    def report(events: Sequence[Event], note: str = "") -> RunReport:
        warnings = [note, *result.warnings] if note else result.warnings
        return RunReport(
            id=run_id,
            started=result.started,
            finished=max(result.finished, result.started),
            trigger=result.trigger,
            counts=result.counts,
            environment=_name(result.environment),
            rollout=result.rollout,
            order=result.order,
            noop=result.noop,
            cached_since=result.cached_since,
            outage=bool(result.outage),
            resources=result.resources,
            events=tuple(events),
            error=clip_output(result.error),
            warnings=tuple(map(clip_output, warnings[:MOST_WARNINGS])),
            loop=tuple(map(_name, result.loop)),
            traced=tuple(result.traced),
            leftovers=_leftovers(result.leftovers),
            left=result.left,
            gone=tuple(map(clip_output, result.gone[: runs.MOST_EVENTS])),
        )

    events = [within_limits(event) for event in result.events]
    room = most_bytes - _size(report([])) - 256  # and the note below
    if len(events) <= runs.MOST_EVENTS and _size(events) <= room:
        return report(events)
    kept = _fitted(events, room)
    return report(
        kept, f"The report is too large to hold all: it has {len(kept)} of {len(events)} events, and may lack diffs."
    )


def _leftovers(found: list[Leftover]) -> tuple[Leftover, ...]:
    if (more := len(found) - runs.MOST_LEFTOVERS + 1) > 1:
        found = [
            *found[:-more],
            replace(found[-1], type="", path="", why=f"And {more} more, which earlier runs show."),
        ]
    return tuple(
        Leftover(each.rollout, _name(each.type), clip_output(each.path), clip_output(each.why), _name(each.environment))
        for each in found
    )


def _fitted(events: list[Event], room: int) -> list[Event]:
    """Failures come first. Diffs get only the room that the events leave."""
    kept = []
    for event in sorted(events, key=lambda each: each.status != runs.FAILED)[: runs.MOST_EVENTS]:
        if (size := _size(replace(event, diff="")) + 1) <= room:
            kept.append(event)
            room -= size
    for index, event in enumerate(kept):
        if (size := _size(event.diff) - _size("")) <= room:
            room -= size
        else:
            kept[index] = replace(event, diff="")
    return kept


def within_limits(event: Event) -> Event:
    return replace(
        event,
        type=_name(event.type),
        path=clip_output(event.path),
        property=_name(event.property),
        before=storable_json(event.before),
        after=storable_json(event.after),
        diff=storable(event.diff[: runs.LONGEST_DIFF]),
        message=clip_output(event.message),
        origin=clip_output(event.origin),
    )


def _name(text: str) -> str:
    return storable(text[:MAX_NAME])


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))
