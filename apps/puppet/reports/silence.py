"""Notices the nodes whose reports have stopped."""

from django.conf import settings
from django.db.models import Max
from django.utils import timezone

from apps.agents import watched
from apps.agents.liveness import SUSPICIOUS_COUNT, SUSPICIOUS_SHARE, Liveness
from apps.core import clocks
from apps.core.changes import writing
from apps.puppet.models import Node, WaitingReport
from apps.puppet.models.reports import NodeQuerySet
from apps.puppet.reports import node_findings

SLACK = 1.1  # a report is posted when its run ends, and runs differ in length
MISSED_RUNS = 2


def watch() -> None:
    nodes, listened = Node.objects.in_service(), clocks.listened()
    if not nodes.exists():
        return
    # A report that waits to be read may be from any node.
    now = min([listened, *WaitingReport.objects.values_list("heard", flat=True)[:1]])
    interval = SLACK * settings.PUPPET_RUN_SECONDS
    alive, with_site = nodes.filter(agent__liveness=Liveness.ALIVE), nodes.filter(silent_with_site=True)
    overdue = alive.filter(heard__lt=now - MISSED_RUNS * interval)
    if overdue.exists():
        # Nodes that are cut off together become overdue over one interval, so the late ones count too.
        late = alive.filter(heard__lt=now - interval)
        together = _points_to_the_site(late.count() + with_site.count(), alive.count() + with_site.count())
        _declare(late if together else overdue, with_site=together)
    if (count := with_site.count()) and not _points_to_the_site(count, alive.count() + count):
        # The site is back, and those that stay away have had their turn to report.
        last_return = nodes.aggregate(last=Max("returned"))["last"]
        if last_return is None or now - last_return > interval:
            _declare(with_site, with_site=False)


def _points_to_the_site(missing: int, of: int) -> bool:
    return missing == of > 1 or (missing >= SUSPICIOUS_COUNT and missing > SUSPICIOUS_SHARE * of)


def _declare(nodes: NodeQuerySet, *, with_site: bool) -> None:
    now = timezone.now()
    for batch in node_findings.in_batches(nodes):
        with writing():
            for node in batch:
                node.silent_with_site = with_site
                node.save(update_fields=["silent_with_site"])
                watched.set_liveness(node.agent, Liveness.SILENT, now)
                node_findings.report_on(node)
