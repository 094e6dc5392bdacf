"""Compares some resources with the host, as a preview would. The daemon starts it, and holds RUN_LOCK meanwhile."""

import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from trimtab_agent.config import journal, memory
from trimtab_agent.config.base_run import setting_for
from trimtab_agent.config.drift.messages import Answer, Ask
from trimtab_agent.config.drift.places import places_of
from trimtab_agent.config.engine.node import ABSENT
from trimtab_agent.config.engine.partial import apply_part
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.config.report import within_limits
from trimtab_agent.shared import drift, runs
from trimtab_agent.shared.drift import Difference, DriftReport
from trimtab_agent.shared.masking import Mask
from trimtab_agent.shared.resources import Command, PluginResource, Resource, Service
from trimtab_agent.shared.runs import Event
from trimtab_agent.shared.text import clip_output

NO_CATALOG = "This host has no current catalog to compare with."


def check(folder: ConfigData, ask: Ask) -> Answer:
    if (catalog := memory.cached_catalog(folder)) is None:
        return Answer(DriftReport(unknown=NO_CATALOG))
    places = places_of(folder, catalog.resources)
    keys_of: dict[str, list[str]] = defaultdict(list)
    chosen = set()
    for key, place in places.items():
        keys_of[subject := clip_output(place.subject)].append(key)
        has_changed = not ask.changed.isdisjoint((place.where, *place.purged_below))
        if has_changed or key in ask.drifted or subject in ask.listed:
            chosen.add(key)
    resources = [_on_its_own(each) for each in catalog.resources]
    outcome = apply_part(resources, chosen, setting_for(folder, catalog, noop=True))

    unsettled, was_whole = memory.unsettled(folder), _was_last_run_whole(folder)
    drifted: dict[str, list[Event]] = defaultdict(list)
    undecided = set()
    for event in outcome.events:
        if _is_drift(event, was_right=was_whole and unsettled.isdisjoint(_keys_of(event, keys_of))):
            drifted[event.path].append(event)
        elif not _is_as_last_left(event):
            undecided.add(event.path)

    keys = {
        subject: sorted({key for each in events for key in _keys_of(each, keys_of)})
        for subject, events in drifted.items()
    }
    # What the server has a finding for keeps its place in the list.
    listed = sorted(drifted, key=lambda subject: (subject not in ask.listed, subject))[: drift.MOST_DIFFERENCES]
    mask, gone = Mask(catalog.secrets), ask.listed - drifted.keys()
    is_noop = catalog.assignment.orders.noop
    report = DriftReport(
        environment=catalog.assignment.environment,
        policy=drift.NOOP if is_noop else drift.REPORT,
        watched=len(places),
        count=len(drifted),
        differences=tuple(
            _difference(each, drifted[each], mask, is_stuck=not (is_noop or unsettled.isdisjoint(keys[each])))
            for each in listed
        ),
        cleared=_bounded(gone & keys_of.keys() - undecided),
        undecided=_bounded(gone & undecided),
        unmanaged=_bounded(gone - keys_of.keys()),
    )
    return Answer(report, catalog.assignment.rollout, keys)


def _on_its_own(resource: Resource) -> Resource:
    """So that no difference hides another behind a skip, or calls for a command."""
    alone = replace(resource, requires=())
    return replace(alone, on_change=()) if isinstance(alone, Command | PluginResource | Service) else alone


def _keys_of(event: Event, keys_of: dict[str, list[str]]) -> list[str]:
    """A package and a service may share a name, and a file and its lines a path."""
    return [key for key in keys_of.get(event.path, ()) if key.startswith(f"{event.type}:")]


def _was_last_run_whole(folder: ConfigData) -> bool:
    last = journal.last_run(folder)
    return last is not None and not last.error and not journal.has_open_run(folder)


def _is_drift(event: Event, was_right: bool) -> bool:
    """`was_right` covers what has no label: it cannot be read any more, or only previews have ever seen it."""
    return event.change in (runs.CORRECTIVE, runs.BOTH) or (was_right and event.change != runs.ACTION)


def _is_as_last_left(event: Event) -> bool:
    """The catalog has moved on, and the host has not."""
    return event.change == runs.ACTION or (event.change == runs.INTENTIONAL and event.before != ABSENT)


def _difference(subject: str, events: Sequence[Event], mask: Mask, is_stuck: bool) -> Difference:
    shown = tuple(within_limits(mask.event(event)) for event in events[: drift.MOST_EVENTS])
    return Difference(subject, shown, len(events) - len(shown), is_stuck)


def _bounded(subjects: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(subjects)[: drift.MOST_SUBJECTS])


def _check_for_daemon(data: str) -> None:
    try:
        answer = check(ConfigData(Path(data)), msgspec.json.decode(sys.stdin.buffer.read(), type=Ask))
    except Failed as error:
        answer = Answer(DriftReport(unknown=error.message, impaired=error.message))
    sys.stdout.buffer.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    _check_for_daemon(*sys.argv[1:])
