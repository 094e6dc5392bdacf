"""Decides which mails are due, from what the findings are now and what each route has been told."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from django.conf import settings

from apps.alerts.compose import queue_mail
from apps.alerts.models import Delivery, Notice, Reason, Route
from apps.core.changes import writing
from apps.findings.groups import Group, grouped
from apps.findings.kinds import Severity
from apps.findings.models import Finding, FindingEvent, Silence

# One cause's findings come from different jobs, a moment apart. A mail waits until its group stops changing.
SETTLE = timedelta(seconds=2.5)
LONGEST_HOLD = timedelta(seconds=30)
FLAPS = 3


@writing()
def plan_mail(now: datetime) -> None:
    routes = list(Route.objects.filter(enabled=True))
    if not routes:
        return
    grace = timedelta(seconds=settings.ALERT_GRACE)
    silences = list(Silence.objects.in_force(now))
    flaps = _recent_flaps(now, grace)
    flapping = Finding.objects.filter(pk__in=[key for key, ends in flaps.items() if len(ends) >= FLAPS])
    loud = [finding for finding in Finding.objects.open() if not finding.is_quiet(silences)]
    loud_flapping = [finding for finding in flapping if not finding.is_quiet(silences)]
    for route in routes:
        plan = _RoutePlan(route, now, grace)
        plan.announce_cleared()
        plan.announce_opened(loud)
        plan.announce_flapping(loud_flapping, flaps)
        plan.remind(loud)


def _recent_flaps(now: datetime, grace: timedelta) -> dict[int, list[datetime]]:
    """For each finding, the times at which it lately ended before its grace was up."""
    window = max(10 * grace, timedelta(minutes=1))
    short_lived = FindingEvent.objects.filter(kind=FindingEvent.Kind.RESOLVED, at__gt=now - window, lasted__lt=grace)
    flaps: dict[int, list[datetime]] = {}
    for finding, at in short_lived.order_by("at").values_list("finding", "at"):
        flaps.setdefault(finding, []).append(at)
    return flaps


class _RoutePlan:
    def __init__(self, route: Route, now: datetime, grace: timedelta) -> None:
        self._route = route
        self._now = now
        self._grace = grace
        notices = list(route.notices.select_related("finding"))
        self._told_open = {each.finding_id: each for each in notices if each.reason == Reason.OPENED}
        self._told_flapping = {each.finding_id: each for each in notices if each.reason == Reason.FLAPPING}

    def announce_opened(self, findings: Iterable[Finding]) -> None:
        for group in grouped(each for each in findings if each.pk not in self._told_open and self._route.wants(each)):
            overdue = self._now - group.since - self._grace
            settled = self._has_settled(finding.opened_at for finding in group.findings)
            if overdue >= timedelta() and (settled or overdue >= LONGEST_HOLD):
                self._tell(Reason.OPENED, group)

    def announce_cleared(self) -> None:
        """One mail for a whole group. If part of it stays open, the rest is reported after a while."""
        by_group: dict[str, list[Finding]] = {}
        for notice in self._told_open.values():
            by_group.setdefault(notice.group, []).append(notice.finding)
        for findings in by_group.values():
            ends = [finding.resolved_at for finding in findings if finding.resolved_at]
            still_open = [finding for finding in findings if finding.is_open]
            patience = max(self._grace, LONGEST_HOLD) if still_open else SETTLE
            if ends and self._now - max(ends) >= patience:
                cleared = [finding for group in grouped(findings) for finding in group.findings if not finding.is_open]
                queue_mail(self._route, Reason.CLEARED, Group(cleared), still_open)
                self._forget([self._told_open.pop(finding.pk) for finding in cleared])

    def announce_flapping(self, findings: Iterable[Finding], flaps: dict[int, list[datetime]]) -> None:
        self._forget([notice for key, notice in self._told_flapping.items() if key not in flaps])
        untold = (each for each in findings if each.pk not in self._told_flapping and self._route.wants(each))
        for group in grouped(untold):
            if self._has_settled(flaps[finding.pk][FLAPS - 1] for finding in group.findings):
                self._tell(Reason.FLAPPING, group)

    def remind(self, findings: Iterable[Finding]) -> None:
        if not self._route.repeat_seconds or self._route.deliveries.filter(state=Delivery.State.PENDING).exists():
            return  # reminders do not pile up behind a mail server that is down
        long_ago = self._now - timedelta(seconds=self._route.repeat_seconds)
        unheeded = [
            finding
            for finding in findings
            if finding.pk in self._told_open and finding.severity == Severity.CRITICAL and not finding.acknowledged_at
        ]
        for group in grouped(filter(self._route.wants, unheeded)):
            notices = [self._told_open[finding.pk] for finding in group.findings]
            if any(notice.told_at <= long_ago for notice in notices):
                queue_mail(self._route, Reason.REMINDER, group)
                Notice.objects.filter(pk__in=[notice.pk for notice in notices]).update(told_at=self._now)

    def _has_settled(self, changes: Iterable[datetime]) -> bool:
        return self._now - max(changes) >= SETTLE

    def _tell(self, reason: Reason, group: Group) -> None:
        queue_mail(self._route, reason, group)
        Notice.objects.bulk_create(
            Notice(route=self._route, finding=finding, reason=reason, group=finding.group, told_at=self._now)
            for finding in group.findings
        )

    @staticmethod
    def _forget(notices: Sequence[Notice]) -> None:
        if notices:
            Notice.objects.filter(pk__in=[notice.pk for notice in notices]).delete()
