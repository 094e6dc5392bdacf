"""Which messages a route is owed, from what the findings are now and what it has been told. This only reads.

Each reason starts with one plain query, which mostly finds nothing. Findings that were told already are not loaded.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from django.conf import settings
from django.db.models import Count, Max, Q, QuerySet

from apps.alerts.message import Message
from apps.alerts.models import Notice, Reason, Route
from apps.findings.groups import Group, grouped
from apps.findings.kinds import Severity
from apps.findings.models import Finding, FindingEvent, Silence

# One cause's findings come from different jobs, a moment apart. A message waits until its group stops changing.
SETTLE = timedelta(seconds=2.5)
LONGEST_HOLD = timedelta(seconds=30)
FLAPS = 3
_FOR_WORDING = ("cause", "remedy", "resolution", "group_title", "actions", "scope", "source", "acknowledged_by")


def _grace() -> timedelta:
    return timedelta(seconds=settings.ALERT_GRACE)


def recent_flaps(now: datetime) -> dict[int, list[datetime]]:
    """For each finding, the times at which it lately ended before its grace was up."""
    window = max(10 * _grace(), timedelta(minutes=1))
    ends = FindingEvent.objects.filter(kind=FindingEvent.Kind.RESOLVED, at__gt=now - window, lasted__lt=_grace())
    flaps: dict[int, list[datetime]] = {}
    for finding, at in ends.order_by("at").values_list("finding", "at"):
        flaps.setdefault(finding, []).append(at)
    return flaps


@dataclass(frozen=True)
class Due:
    """Without `keys` it covers all groups, and leaves out the fields that only a message's wording needs."""

    route: Route
    now: datetime
    silences: list[Silence]
    flaps: dict[int, list[datetime]]
    keys: list[str] | None = None

    def messages(self, reason: Reason) -> list[Message]:
        if reason == Reason.CLEARED:
            return self._cleared()
        find = {Reason.OPENED: self._opened, Reason.FLAPPING: self._flapping, Reason.REMINDER: self._unheeded}
        return [Message(reason, group, group.lead.group) for group in find[reason]()]

    def calmed(self) -> list[int]:
        """The findings that the route knows as flapping, and that have stopped."""
        return [finding for finding in self._told_flapping if finding not in self.flaps]

    def _opened(self) -> list[Group]:
        untold = self._unmuted().filter(~Q(pk__in=self._told(Reason.OPENED)), state=Finding.State.OPEN)
        past_grace = untold.filter(opened_at__lte=self.now - _grace())
        if not past_grace.exists():
            return []
        groups = self._loud(untold.filter(group__in=past_grace.values("group")))
        return [group for group in groups if self._has_waited(group)]

    def _has_waited(self, group: Group) -> bool:
        overdue = self.now - group.since - _grace()
        settled = self._has_settled(finding.opened_at for finding in group.findings)
        return overdue >= timedelta() and (settled or overdue >= LONGEST_HOLD)

    def _cleared(self) -> list[Message]:
        """One message for a whole group. If part of it stays open, the rest is reported after a while."""
        told = Notice.objects.filter(route=self.route, reason=Reason.OPENED)
        ended = told.filter(finding__state=Finding.State.RESOLVED)
        ended = ended if self.keys is None else ended.filter(group__in=self.keys)
        if not ended.exists():
            return []
        tallies = told.filter(group__in=ended.values("group")).values_list("group").order_by("group")
        is_open = Q(finding__state=Finding.State.OPEN)
        still_open = {
            key: count
            for key, last_end, count in tallies.annotate(Max("finding__resolved_at"), left=Count("pk", filter=is_open))
            if last_end and self.now - last_end >= (max(_grace(), LONGEST_HOLD) if count else SETTLE)
        }
        cleared: dict[str, list[Finding]] = {}
        unneeded = [f"finding__{name}" for name in self._unneeded()]
        for notice in ended.select_related("finding").defer(*unneeded).order_by("pk") if still_open else ():
            if notice.group in still_open:
                cleared.setdefault(notice.group, []).append(notice.finding)
        return [
            Message(Reason.CLEARED, Group([f for each in grouped(found) for f in each.findings]), key, still_open[key])
            for key, found in cleared.items()
        ]

    def _flapping(self) -> list[Group]:
        untold = [key for key, ends in self.flaps.items() if len(ends) >= FLAPS and key not in self._told_flapping]
        groups = self._loud(self._unmuted().filter(pk__in=untold)) if untold else []
        return [each for each in groups if self._has_settled(self.flaps[f.pk][FLAPS - 1] for f in each.findings)]

    @cached_property
    def _told_flapping(self) -> set[int]:
        return set(self._told(Reason.FLAPPING))

    def _unheeded(self) -> list[Group]:
        long_ago = self.now - timedelta(seconds=self.route.repeat_seconds or 0)
        unheeded = self._unmuted().filter(state=Finding.State.OPEN, severity=Severity.CRITICAL, acknowledged_at=None)
        overdue = unheeded.filter(pk__in=self._told(Reason.OPENED, told_at__lte=long_ago))
        if not (stale := set(overdue.values_list("pk", flat=True))):
            return []
        groups = self._loud(unheeded.filter(pk__in=self._told(Reason.OPENED), group__in=overdue.values("group")))
        return [group for group in groups if any(finding.pk in stale for finding in group.findings)]

    def _told(self, reason: Reason, **also: datetime) -> Iterable[int]:
        return Notice.objects.filter(route=self.route, reason=reason, **also).values_list("finding", flat=True)

    def _unmuted(self) -> QuerySet[Finding]:
        findings = self.route.wanted().filter(Q(muted_until=None) | Q(muted_until__lte=self.now))
        return findings if self.keys is None else findings.filter(group__in=self.keys)

    def _loud(self, findings: QuerySet[Finding]) -> list[Group]:
        return grouped(each for each in findings.defer(*self._unneeded()) if not each.is_quiet(self.silences))

    def _unneeded(self) -> list[str]:
        return ["evidence", *(_FOR_WORDING if self.keys is None else ())]

    def _has_settled(self, changes: Iterable[datetime]) -> bool:
        return self.now - max(changes) >= SETTLE
