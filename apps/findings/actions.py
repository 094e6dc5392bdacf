from collections.abc import Callable, Iterable
from dataclasses import asdict
from datetime import datetime, timedelta
from functools import cache
from itertools import filterfalse
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.core import audit, clocks
from apps.core.actor import Actor, Role
from apps.core.changes import writing
from apps.core.errors import Conflict
from apps.core.prepared import Prepared, store
from apps.findings.groups import group_of
from apps.findings.models import Finding, FindingEvent, Silence
from apps.findings.observations import Deliberate, Observation

OWN_SOURCE = "trimtab"
Event = FindingEvent.Kind
_TIME_TO_END = timedelta(minutes=1)  # jobs end a retired host's findings, and the quiet ones must not alert meanwhile

_open_in = Prepared(lambda scope: Finding.objects.open().filter(scope=scope))
_known_as = Prepared(
    lambda source, kind, host, subject: Finding.objects.filter(source=source, kind=kind, host=host, subject=subject)
)


@writing()
def report(
    scope: str,
    observations: Iterable[Observation],
    how_it_ended: Callable[[Finding], str] = lambda _: "",
    source: str = OWN_SOURCE,
    undecided: Callable[[Finding], bool] = lambda _: False,
) -> None:
    """Takes all that is wrong now within the scope. What is missing resolves, and no change means no write.

    `how_it_ended` is empty for a cure, and else says what happened. Such an end is alerted even inside the grace
    period, unless the text is a `Deliberate`. An `undecided` finding stays as it is.
    """
    now, uptime = timezone.now(), cache(clocks.uptime)  # most reports change nothing, and need no reading
    was_open = {(each.kind, each.host, each.subject): each for each in _open_in(scope)}
    for (kind, host, subject), seen in {(o.kind.value, o.place.host, o.subject): o for o in observations}.items():
        finding = was_open.pop((kind, host, subject), None)
        identity = {"source": source, "kind": kind, "host": host, "subject": subject}
        finding = finding or _known_as.first(source, kind, host, subject) or Finding(**identity, state="")
        _update(finding, {"scope": scope, **_described(seen)}, now, uptime)
    for finding in filterfalse(undecided, was_open.values()):
        _resolve(finding, how_it_ended(finding), now, uptime())


def _resolve(finding: Finding, how: str, now: datetime, uptime: float) -> None:
    finding.state, finding.resolved_at, finding.resolved_uptime = Finding.State.RESOLVED, now, uptime
    finding.resolution, finding.ended_deliberately = str(how), isinstance(how, Deliberate)
    store(finding, "state", "resolved_at", "resolved_uptime", "resolution", "ended_deliberately")
    lasted = timedelta(seconds=uptime - finding.opened_uptime)
    finding.events.create(kind=Event.RESOLVED, at=now, uptime=uptime, text=finding.resolution, lasted=lasted)


def is_reported(scope: str, observations: Iterable[Observation]) -> bool:
    """Whether `report` would change nothing. A job asks this without the lock, which a long report would hold up."""
    seen = {(each.kind.value, each.place.host, each.subject): each for each in observations}
    was_open = {(each.kind, each.host, each.subject): each for each in _open_in(scope)}
    return seen.keys() == was_open.keys() and all(_says(was_open[key], _described(seen[key])) for key in seen)


def _says(finding: Finding, values: dict[str, Any]) -> bool:
    return all(getattr(finding, name) == value for name, value in values.items())


def _described(seen: Observation) -> dict[str, Any]:
    return {
        "severity": seen.kind.severity.value,
        "cause": seen.cause,
        "remedy": seen.remedy,
        "actions": [asdict(action) for action in seen.actions],
        "evidence": seen.evidence,
        "group": seen.shared_cause.group,
        "group_title": seen.shared_cause.title,
        "environment": seen.place.environment,
        "labels": seen.place.labels,
        "spans": list(seen.place.spans),
    }


def _update(finding: Finding, values: dict[str, Any], now: datetime, uptime: Callable[[], float]) -> None:
    if not finding.is_open:
        event: Event | None = Event.OPENED
        values |= {"state": Finding.State.OPEN, "opened_at": now, "resolved_at": None, "resolution": ""}
        values |= {"opened_uptime": uptime(), "ended_deliberately": False}
        values |= {"occurrences": finding.occurrences + 1, "acknowledged_at": None, "acknowledged_by": ""}
    elif not _says(finding, values):
        event = Event.CHANGED if finding.cause != values["cause"] else None
    else:
        return
    for name, value in values.items():
        setattr(finding, name, value)
    store(finding)
    if event:
        finding.events.create(kind=event, at=now, text=finding.cause)


@writing()
def acknowledge(finding: Finding, *, actor: Actor) -> None:
    """Says that someone is on it, which stops reminders. It lasts until the finding resolves."""
    actor.require(Role.OPERATOR)
    finding.refresh_from_db()
    if not finding.is_open:
        raise Conflict(f"This is no longer open: {finding}.")
    if finding.acknowledged_at is None:
        finding.acknowledged_at, finding.acknowledged_by = timezone.now(), actor.name
        finding.save(update_fields=["acknowledged_at", "acknowledged_by"])
        finding.events.create(kind=Event.ACKNOWLEDGED, actor=actor.name)
        audit.record(actor, "finding.acknowledge", finding, host=finding.host)


@writing()
def acknowledge_group(finding: Finding, *, actor: Actor) -> None:
    """Acknowledges it, and the open findings with the same cause. Quiet ones and loud ones are separate groups."""
    acknowledge(finding, actor=actor)
    for each in group_of(finding).findings:
        if each.acknowledged_at is None:
            acknowledge(each, actor=actor)


@writing()
def mute(finding: Finding, until: datetime | None, *, actor: Actor) -> None:
    """None unmutes. A mute also covers the finding's recurrences."""
    actor.require(Role.OPERATOR)
    if until is not None and until <= timezone.now():
        raise ValidationError({"until": "This time has passed."})
    change = {"from": finding.muted_until, "to": until}
    finding.muted_until = until
    finding.save(update_fields=["muted_until"])
    text = f"Until {until:%Y-%m-%d %H:%M} UTC." if until else ""
    finding.events.create(kind=Event.MUTED if until else Event.UNMUTED, actor=actor.name, text=text)
    audit.record(actor, "finding.mute" if until else "finding.unmute", finding, host=finding.host, until=change)


def unmute(finding: Finding, *, actor: Actor) -> None:
    mute(finding, None, actor=actor)


@writing()
def mute_for_an_hour(finding: Finding, *, actor: Actor) -> None:
    until = timezone.now() + timedelta(hours=1)
    if finding.muted_until and finding.muted_until > until:
        raise Conflict(f"{finding} is muted for longer already, until {finding.muted_until:%Y-%m-%d %H:%M} UTC.")
    mute(finding, until, actor=actor)


@writing()
def end_quiet(host: str, *, actor: Actor) -> None:
    """For a host that is retired: its silences and mutes must not pass to the next of its name."""
    now = timezone.now()
    silences = list(Silence.objects.in_force(now))
    held = [each.pk for each in Finding.objects.open().filter(host=host) if each.is_quiet(silences)]
    for silence in Silence.objects.naming([host]):
        change = {"from": silence.ends_at, "to": now}
        Silence.objects.filter(pk=silence.pk).update(starts_at=min(silence.starts_at, now), ends_at=now)
        audit.record(actor, "silence.update", silence, host=host, ends_at=change, why="Its host was retired.")
    end_mutes(host, "Its host was retired.")
    Finding.objects.filter(pk__in=held).update(muted_until=now + _TIME_TO_END)


@writing()
def end_mutes(host: str, why: str) -> None:
    muted = Finding.objects.filter(host=host, muted_until__gt=timezone.now())
    FindingEvent.objects.bulk_create(
        FindingEvent(finding_id=key, kind=Event.UNMUTED, text=why) for key in muted.values_list("pk", flat=True)
    )
    muted.update(muted_until=None)


@writing()
def save_silence(silence: Silence, *, actor: Actor) -> None:
    actor.require(Role.OPERATOR)
    silence.created_by = silence.created_by or actor.name
    audit.save(silence, actor, host=silence.host)


@writing()
def delete_silence(silence: Silence, *, actor: Actor) -> None:
    actor.require(Role.OPERATOR)
    audit.delete(silence, actor, host=silence.host)
