"""Which messages a route's channel is owed, from what the findings are now and what it has been told. This only reads.

Each reason starts with one plain query, which mostly finds nothing. Findings that were told already are not loaded.
Times are readings of `clocks.uptime`.
"""

from collections import defaultdict
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from django.conf import settings
from django.db.models import Count, Max, Q, QuerySet

from apps.alerts.message import DIGEST, ChangesOf, Message
from apps.alerts.models import VANISHED_IS_NEWS_FOR, Channel, Delivery, Notice, Reason, Route
from apps.findings.groups import Group, grouped
from apps.findings.kinds import Kind, Severity
from apps.findings.models import Finding, FindingEvent, FindingQuerySet, Quiet

# One cause's findings come from different jobs, a moment apart. A message waits until its group stops changing.
SETTLE = 2.5
LONGEST_HOLD = 30
FLAPS = 3
# Each boot of a bad image sidelines more hosts. They are no news while something that was told of that cause is open.
_SPREADING = (Kind.HYPERVISOR_SIDELINED,)
_FOR_WORDING = ("cause", "remedy", "commands", "group_title", "actions", "scope", "source", "acknowledged_by")


def recent_flaps(now: float) -> dict[int, list[float]]:
    """For each finding, the times at which it lately ended before its grace was up."""
    window, grace = max(10 * settings.ALERT_GRACE, 60), timedelta(seconds=settings.ALERT_GRACE)
    ends = FindingEvent.objects.filter(uptime__gt=now - window, lasted__lt=grace)
    flaps: dict[int, list[float]] = {}
    for finding, at in ends.order_by("uptime").values_list("finding", "uptime"):
        flaps.setdefault(finding, []).append(at or 0.0)
    return flaps


@dataclass(frozen=True)
class Evaluation:
    """Without `keys` it covers all groups, and leaves out the fields that only a message's wording needs."""

    route: Route
    channel: Channel
    now: float
    date: datetime  # for mutes, whose ends people typed
    quiet: Quiet
    flaps: dict[int, list[float]]
    changes_of: ChangesOf  # keeps its answers for the turn
    keys: list[str] | None = None

    @property
    def notices(self) -> QuerySet[Notice]:
        return Notice.objects.filter(route=self.route, channel=self.channel)

    @property
    def deliveries(self) -> QuerySet[Delivery]:
        """Without the copies for single recipients."""
        return self.route.deliveries.filter(channel=self.channel, only_for="")

    def needless(self) -> QuerySet[Notice] | None:
        """Notices of flapping that has stopped, and of what is owed but no longer calls for an alert."""
        calmed = [finding for finding in self._told_flapping if finding not in self.flaps]
        moot = []
        if (owed := self._owed()).exists():
            findings = self._unmuted()
            wanted = findings.open().filter(pk__in=owed.filter(reason=Reason.OPENED).values("finding"))
            loud = {each.pk for each in self._loud(wanted | self._owed_vanished())}
            moot = [pk for pk, finding in owed.values_list("pk", "finding") if finding not in loud]
        if not (calmed or moot):
            return None
        return self.notices.filter(Q(reason=Reason.FLAPPING, finding__in=calmed) | Q(pk__in=moot, owed_from__gte=0))

    def openings(self) -> list[Message]:
        """Of what has outlasted its grace, and of what vanished before anybody was told."""
        told = self._not_owed(Reason.OPENED)
        untold = self._unmuted().open().exclude(pk__in=told.values("finding"))
        told_causes = told.filter(finding__state=Finding.State.OPEN).values("finding__group")
        untold = untold.exclude(kind__in=_SPREADING, group__in=told_causes)
        ripe = untold.filter(opened_uptime__lte=self.now - settings.ALERT_GRACE) | self._owed_vanished()
        if not ripe.exists():
            return []
        groups = grouped(self._loud((untold | self._owed_vanished()).filter(group__in=ripe.values("group"))))
        return [Message(Reason.OPENED, [group], group.lead.group) for group in groups if self._has_waited(group)]

    def _has_waited(self, group: Group) -> bool:
        changes = [each.opened_uptime if each.is_open else each.resolved_uptime for each in group.findings]
        graces = [settings.ALERT_GRACE if each.is_open else 0 for each in group.findings]
        ripe_at = min(at + grace for at, grace in zip(changes, graces, strict=True))
        return self.now >= ripe_at and (self._has_settled(changes) or self.now >= ripe_at + LONGEST_HOLD)

    def closings(self) -> list[Message]:
        """One message for a whole group. If part of it stays open, the rest is reported after a while.

        Maintenance ends an alert though its finding stays open. Pagers stop, and ring again if the fault outlasts it.
        """
        told = self.notices.filter(reason=Reason.OPENED, owed_from=None)
        is_open = Q(finding__state=Finding.State.OPEN) & ~Q(pk__in=self._in_maintenance(told))
        ended = told.exclude(is_open)
        ended = ended if self.keys is None else ended.filter(group__in=self.keys)
        if not ended.exists():
            return []
        tallies = told.filter(group__in=ended.values("group")).values_list("group").order_by("group")
        tallied = tallies.annotate(last=Max("finding__resolved_uptime", filter=~is_open), n=Count("pk", filter=is_open))
        still_open = {
            key: left
            for key, last_end, left in tallied
            if last_end is not None
            and self.now - last_end >= (max(settings.ALERT_GRACE, LONGEST_HOLD) if left else SETTLE)
        }
        by_key = self._by_key(ended) if still_open else {}
        return [
            _closing(key, notices, still_open[key], self.date) for key, notices in by_key.items() if key in still_open
        ]

    def flapping(self) -> list[Message]:
        often = [finding for finding, ends in self.flaps.items() if len(ends) >= FLAPS]
        if not often:
            return []
        # One cause's findings reach their third flap at different times. Only a worse one is news then.
        told = self._not_owed(Reason.FLAPPING)
        told_critical = told.filter(finding__severity=Severity.CRITICAL)
        untold = self._unmuted().filter(pk__in=often).exclude(pk__in=told.values("finding"))
        untold = untold.exclude(group__in=told_critical.values("group"))
        untold = untold.exclude(group__in=told.values("group"), severity=Severity.WARNING)
        return [
            Message(Reason.FLAPPING, [group], group.lead.group)
            for group in grouped(self._loud(untold))
            if self._has_settled(self.flaps[finding.pk][FLAPS - 1] for finding in group.findings)
        ]

    def reminders(self) -> list[Message]:
        unheeded = self._wanted.open().filter(severity=Severity.CRITICAL, acknowledged_at=None)
        told = self.notices.filter(reason=Reason.OPENED, owed_from=None, finding__in=unheeded)
        told = told if self.keys is None else told.filter(group__in=self.keys)
        long_ago = self.now - (self.route.repeat_seconds or 0)
        overdue = told.filter(told_uptime__lte=long_ago)
        if not overdue.exists():
            return []
        messages = []
        for key, notices in self._by_key(told.filter(group__in=overdue.values("group"))).items():
            loud = [each for each in notices if not each.finding.is_quiet(self.quiet)]
            if any(each.told_uptime <= long_ago for each in loud):
                messages.append(Message(Reason.REMINDER, _causes(key, [each.finding for each in loud]), key))
        return messages

    def _in_maintenance(self, told: QuerySet[Notice]) -> list[int]:
        """Those of open findings whose hosts are all in it."""
        if not (maintained := self.quiet.maintained):
            return []
        near = told.filter(finding__state=Finding.State.OPEN, finding__host__in=[*maintained, ""])
        places = near.values_list("pk", "finding__host", "finding__spans")
        return [pk for pk, host, spans in places if maintained.issuperset(spans or [host])]

    @cached_property
    def _wanted(self) -> FindingQuerySet:
        return self.route.wanted()

    @cached_property
    def _told_flapping(self) -> list[int]:
        return list(self.notices.filter(reason=Reason.FLAPPING).values_list("finding", flat=True))

    def _not_owed(self, reason: Reason) -> QuerySet[Notice]:
        """Told, or waiting out the pause after a refusal."""
        return self.notices.filter(Q(owed_from=None) | Q(owed_from__gt=self.now), reason=reason)

    def _owed(self) -> QuerySet[Notice]:
        return self.notices.filter(owed_from__lte=self.now).exclude(reason=Reason.FLAPPING)

    def _owed_vanished(self) -> FindingQuerySet:
        recent = self._unmuted().vanished().filter(resolved_uptime__gt=self.now - VANISHED_IS_NEWS_FOR)
        return recent.filter(pk__in=self._owed().values("finding"))

    def _unmuted(self) -> FindingQuerySet:
        findings = self._wanted.filter(Q(muted_until=None) | Q(muted_until__lte=self.date))
        return findings if self.keys is None else findings.filter(group__in=self.keys)

    def _loud(self, findings: QuerySet[Finding]) -> list[Finding]:
        return [each for each in findings.defer(*self._unneeded()) if not each.is_quiet(self.quiet)]

    def _by_key(self, notices: QuerySet[Notice]) -> dict[str, list[Notice]]:
        by_key = defaultdict(list)
        unneeded = [f"finding__{name}" for name in self._unneeded()]
        for notice in notices.select_related("finding").defer(*unneeded).order_by("pk"):
            by_key[notice.group].append(notice)
        return by_key

    def _unneeded(self) -> list[str]:
        return ["evidence", *(_FOR_WORDING if self.keys is None else ())]

    def _has_settled(self, changes: Iterable[float]) -> bool:
        return self.now - max(changes) >= SETTLE


def _closing(key: str, notices: list[Notice], still_open: int, date: datetime) -> Message:
    """It says "cleared" only if all were cured. A vanishing is news even to those who missed the opening."""
    findings = [_as_ended(each.finding, date) if each.finding.is_open else each.finding for each in notices]
    reason = Reason.CLEARED if all(each.cured for each in findings) else Reason.ENDED
    earlier = frozenset(id_ for notice in notices for id_ in (notice.message_id, notice.reminder_id) if id_)
    follows = frozenset() if any(each.has_vanished for each in findings) else earlier
    return Message(reason, _causes(key, findings), key, still_open, follows)


def _as_ended(in_maintenance: Finding, date: datetime) -> Finding:
    """A copy to be told of, and never saved."""
    ended = copy(in_maintenance)
    ended.state, ended.resolved_at, ended.ended_deliberately = Finding.State.RESOLVED, date, True
    ended.resolution = "Its host was put in maintenance. It is alerted again if it outlasts that."
    return ended


def _causes(key: str, findings: list[Finding]) -> list[Group]:
    """As the route was told of them: one by one in a digest, and else as one. What was not cured comes first."""
    parts = [group.findings for group in grouped(findings)]
    parts = parts if key.startswith(DIGEST) else [[finding for part in parts for finding in part]]
    groups = [Group(sorted(part, key=lambda finding: not finding.resolution)) for part in parts]
    return sorted(groups, key=lambda group: not group.lead.resolution)
