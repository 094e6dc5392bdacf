from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import Q
from django.utils import timezone

from apps.core import audit, clocks
from apps.core.actor import Actor, Role
from apps.core.batches import batches
from apps.core.changes import touch, writing
from apps.core.errors import Conflict
from apps.core.models import AuditEntry
from apps.core.sql import one_of, select
from apps.findings.groups import group_of
from apps.findings.models import (
    FINDINGS_TOPIC,
    Finding,
    FindingEvent,
    FindingQuerySet,
    Quiet,
    Silence,
    hosts_in_maintenance,
)
from apps.findings.observations import Deliberate, Observation

OWN_SOURCE = "trimtab"
FINDINGS_AT_ONCE = 100
Event = FindingEvent.Kind
_IDENTITY = ("source", "kind", "host", "subject")
_TIME_TO_END = timedelta(minutes=1)  # jobs end a retired host's findings, and the quiet ones must not alert meanwhile


class Change(NamedTuple):
    key: tuple[str, ...]  # the finding's identity
    scope: str
    values: dict[str, Any]  # empty if it has ended
    ending: str = ""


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
    store_changes(changes_in(scope, observations, how_it_ended, source, undecided))


def changes_in(
    scope: str,
    observations: Iterable[Observation],
    how_it_ended: Callable[[Finding], str] = lambda _: "",
    source: str = OWN_SOURCE,
    undecided: Callable[[Finding], bool] = lambda _: False,
) -> list[Change]:
    """What `report` would change. A job with a large scope asks this without the lock, and then has them stored."""
    return changes_in_each({scope: observations}, how_it_ended, source, undecided)


def changes_in_each(
    scopes: Mapping[str, Iterable[Observation]],
    how_it_ended: Callable[[Finding], str] = lambda _: "",
    source: str = OWN_SOURCE,
    undecided: Callable[[Finding], bool] = lambda _: False,
) -> list[Change]:
    seen = {
        (scope, (source, each.kind.value, each.place.host, each.subject)): each
        for scope, observations in scopes.items()
        for each in observations
    }
    was_open = {(each.scope, _identity(each)): each for each in open_in(scopes)}
    described = {place: _described(each) for place, each in seen.items()}
    differing = (place for place in seen if not (place in was_open and _says(was_open[place], described[place])))
    ended = (each for place, each in was_open.items() if place not in seen and not undecided(each))
    return [
        *(Change(key, scope, described[scope, key]) for scope, key in differing),
        *(Change(_identity(each), each.scope, {}, how_it_ended(each)) for each in ended),
    ]


def open_in(scopes: Collection[str]) -> list[Finding]:
    return select(Finding, f"state = 'open' AND scope IN {one_of(scopes)} ORDER BY id", *scopes)


def store_changes(changes: list[Change]) -> None:
    """Outside a write, it commits in batches. Whatever is cut short or overtaken, the next look finds again."""
    for batch in batches(changes, FINDINGS_AT_ONCE):
        _store(batch)


@writing()
def _store(changes: list[Change]) -> None:
    now, uptime = timezone.now(), clocks.uptime()
    nearby = {f"{name}__in": {each.key[place] for each in changes} for place, name in enumerate(_IDENTITY)}
    known = {_identity(each): each for each in Finding.objects.filter(**nearby).order_by()}
    events: list[FindingEvent | None] = []
    new: list[Finding] = []
    for change in changes:
        finding = known.get(change.key) or Finding(**dict(zip(_IDENTITY, change.key, strict=True)), state="")
        if change.values:
            events.append(_describe(finding, {"scope": change.scope, **change.values}, now, uptime))
            new += [finding] if finding.pk is None else []
        elif finding.is_open and finding.scope == change.scope:
            events.append(_resolve(finding, change.ending, now, uptime))
    Finding.objects.bulk_create(new)
    FindingEvent.objects.bulk_create(filter(None, events))
    touch(FINDINGS_TOPIC)


def _identity(finding: Finding) -> tuple[str, ...]:
    return tuple(getattr(finding, name) for name in _IDENTITY)


def _resolve(finding: Finding, how: str, now: datetime, uptime: float) -> FindingEvent:
    finding.state, finding.resolved_at, finding.resolved_uptime = Finding.State.RESOLVED, now, uptime
    finding.resolution, finding.ended_deliberately = str(how), isinstance(how, Deliberate)
    finding.save(update_fields=["state", "resolved_at", "resolved_uptime", "resolution", "ended_deliberately"])
    lasted = timedelta(seconds=uptime - finding.opened_uptime)
    return FindingEvent(finding=finding, kind=Event.RESOLVED, at=now, uptime=uptime, text=str(how), lasted=lasted)


def _says(finding: Finding, values: dict[str, Any]) -> bool:
    return all(getattr(finding, name) == value for name, value in values.items())


def _described(seen: Observation) -> dict[str, Any]:
    return {
        "severity": seen.kind.severity.value,
        "cause": seen.cause,
        "remedy": seen.remedy,
        "commands": [each for each in seen.commands if each and each in seen.remedy],
        "actions": [asdict(action) for action in seen.actions],
        "evidence": seen.evidence,
        "group": seen.shared_cause.group,
        "group_title": seen.shared_cause.title,
        "environment": seen.place.environment,
        "labels": seen.place.labels,
        "service": seen.service.lower(),
        "spans": list(seen.place.spans),
    }


def _describe(finding: Finding, values: dict[str, Any], now: datetime, uptime: float) -> FindingEvent | None:
    """A new one is left for the caller to save."""
    event = Event.OPENED if not finding.is_open else Event.CHANGED if finding.cause != values["cause"] else None
    if not finding.is_open:
        values |= {"state": Finding.State.OPEN, "opened_at": now, "resolved_at": None, "resolution": ""}
        values |= {"opened_uptime": uptime, "ended_deliberately": False}
        values |= {"occurrences": finding.occurrences + 1, "acknowledged_at": None, "acknowledged_by": ""}
    for name, value in values.items():
        setattr(finding, name, value)
    if finding.pk:
        finding.save()
    return FindingEvent(finding=finding, kind=event, at=now, text=finding.cause) if event else None


@writing()
def acknowledge(finding: Finding, *, actor: Actor) -> None:
    """Says that someone is on it, which stops reminders. It lasts until the finding resolves."""
    actor.require(Role.OPERATOR)
    finding.refresh_from_db()
    if not finding.is_open:
        raise Conflict(f"This is no longer open: {finding}.")
    _acknowledge([finding], actor)


@writing()
def acknowledge_group(finding: Finding, *, actor: Actor) -> None:
    """Acknowledges it, and the open findings with the same cause. Quiet ones and loud ones are separate groups."""
    acknowledge(finding, actor=actor)
    _acknowledge(group_of(finding).findings, actor)


def _acknowledge(findings: list[Finding], actor: Actor) -> None:
    now, unheeded = timezone.now(), [each for each in findings if each.acknowledged_at is None]
    for each in unheeded:
        each.acknowledged_at, each.acknowledged_by = now, actor.name
    Finding.objects.filter(pk__in=[each.pk for each in unheeded]).update(
        acknowledged_at=now, acknowledged_by=actor.name
    )
    FindingEvent.objects.bulk_create(
        FindingEvent(finding=each, kind=Event.ACKNOWLEDGED, actor=actor.name) for each in unheeded
    )
    AuditEntry.objects.bulk_create(audit.entry(actor, "finding.acknowledge", each, each.host, {}) for each in unheeded)


@writing()
def mute(finding: Finding, until: datetime | None, *, actor: Actor) -> None:
    """None unmutes. A mute also covers the finding's recurrences."""
    actor.require(Role.OPERATOR)
    if until is not None and until <= timezone.now():
        raise ValidationError({"until": "This time has passed."})
    change = {"from": finding.muted_until, "to": until}
    finding.muted_until = until
    finding.save(update_fields=["muted_until"])
    touch(FINDINGS_TOPIC)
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


def note_maintenance(host: str, description: str, *, actor: Actor) -> None:
    _note(_held_for(host), kind=Event.MUTED, text=description, actor=actor.name)


@writing()
def note_end_of_maintenance(host: str, *, actor: Actor) -> None:
    """Just before it. What is still open is news again: it gets its grace anew, and nobody has acknowledged it."""
    held = _held_for(host)
    held.update(opened_uptime=clocks.uptime(), acknowledged_at=None, acknowledged_by="")
    _note(held, kind=Event.UNMUTED, text="Its host's maintenance has ended.", actor=actor.name)


def _held_for(host: str) -> FindingQuerySet:
    """For a host in maintenance: its open findings, and those that span it and only others in maintenance."""
    findings, maintained = Finding.objects.open().order_by(), hosts_in_maintenance()
    spanning = findings.filter(host="", spans__icontains=f'"{host}"').values_list("pk", "spans")
    keys = [key for key, spans in spanning if host in spans and maintained.issuperset(spans)]
    return findings.filter(Q(host=host) | Q(pk__in=keys))


@writing()
def _note(findings: FindingQuerySet, **event: object) -> None:
    keys = findings.values_list("pk", flat=True)
    FindingEvent.objects.bulk_create(FindingEvent(finding_id=key, **event) for key in keys)
    touch(FINDINGS_TOPIC)


@writing()
def end_quiet(host: str, *, actor: Actor) -> None:
    """For a host that is retired: its silences and mutes must not pass to the next of its name."""
    now = timezone.now()
    quiet = Quiet.at(now)
    held = [each.pk for each in Finding.objects.open().filter(host=host) if each.is_quiet(quiet)]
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
    touch(FINDINGS_TOPIC)


@writing()
def delete_silence(silence: Silence, *, actor: Actor) -> None:
    actor.require(Role.OPERATOR)
    audit.delete(silence, actor, host=silence.host)
    touch(FINDINGS_TOPIC)
