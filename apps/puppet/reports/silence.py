"""Notices the nodes whose reports have stopped."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import F, Max, Value
from django.db.models.functions import Greatest, Least

from apps.agents import watched
from apps.agents.clock import listening_clock
from apps.agents.liveness import SUSPICIOUS_COUNT, SUSPICIOUS_SHARE, Clock, Liveness
from apps.core.changes import writing
from apps.core.models import Cursor
from apps.puppet.models import Node, WaitingReport
from apps.puppet.models.reports import NodeQuerySet
from apps.puppet.reports import judging

SLACK = 1.1  # a report is posted when its run ends, and runs differ in length
MISSED_RUNS = 2
_CURSOR = "puppet-listening"


def watch() -> None:
    nodes, clock = Node.objects.in_service(), listening_clock()
    if not nodes.exists():
        return
    _discount_downtime(clock)
    # A report that waits to be read may be from any node.
    now = min(clock.now, WaitingReport.objects.values_list("received_at", flat=True).first() or clock.now)
    interval = SLACK * timedelta(seconds=settings.PUPPET_RUN_SECONDS)
    alive, with_site = nodes.filter(agent__liveness=Liveness.ALIVE), nodes.filter(silent_with_site=True)
    overdue = alive.filter(expected_since__lt=now - MISSED_RUNS * interval)
    if overdue.exists():
        # Nodes that are cut off together become overdue over one interval, so the late ones count too.
        late = alive.filter(expected_since__lt=now - interval)
        together = _points_to_the_site(late.count() + with_site.count(), alive.count() + with_site.count())
        _declare(late if together else overdue, now, with_site=together)
    if (count := with_site.count()) and not _points_to_the_site(count, alive.count() + count):
        # The site is back, and those that stay away have had their turn to report.
        last_return = nodes.aggregate(last=Max("returned_at"))["last"]
        if last_return is None or now - last_return > interval:
            _declare(with_site, now, with_site=False)


def _points_to_the_site(missing: int, of: int) -> bool:
    return missing == of > 1 or (missing >= SUSPICIOUS_COUNT and missing > SUSPICIOUS_SHARE * of)


def _discount_downtime(clock: Clock) -> None:
    """Starting every node's wait afresh would let a server that restarts hourly never see a silent one."""
    cursor = Cursor.objects.filter(job=_CURSOR)
    if cursor.filter(at__gte=clock.since).update(at=Greatest("at", Value(clock.now))):
        return
    with writing():
        listened_until = cursor.values_list("at", flat=True).first()
        waiting = Node.objects.filter(expected_since__lt=clock.since)
        if listened_until is None:
            waiting.update(expected_since=clock.since)
        elif listened_until < clock.since:
            moved_on = F("expected_since") + (clock.since - listened_until)
            waiting.update(expected_since=Least(moved_on, Value(clock.since)))
        Cursor(job=_CURSOR, at=clock.now).save()


def _declare(nodes: NodeQuerySet, now: datetime, *, with_site: bool) -> None:
    for batch in judging.in_batches(nodes):
        with writing():
            for node in batch:
                node.silent_with_site = with_site
                node.save(update_fields=["silent_with_site"])
                watched.set_liveness(node.agent, Liveness.SILENT, now)
                judging.report_on(node)
