"""Keeps the posts that gave no run, and a finding open while there are any."""

import zlib
from datetime import timedelta

from apps.core import audit, clocks
from apps.core.actor import Actor, Role
from apps.core.changes import writing
from apps.core.errors import Conflict
from apps.findings.actions import report
from apps.findings.observations import Deliberate
from apps.puppet.models import UnreadableReport
from apps.puppet.reports import observations

MOST_KEPT = 50
KEPT_FOR = timedelta(days=7)


@writing()
def keep(post: UnreadableReport) -> None:
    post.save()
    UnreadableReport.objects.filter(
        pk__in=list(UnreadableReport.objects.values_list("pk", flat=True)[MOST_KEPT:])
    ).delete()
    _report()


def expire() -> None:
    old = UnreadableReport.objects.filter(kept_since__lt=clocks.uptime() - KEPT_FOR.total_seconds())
    if old.exists():
        with writing():
            old.delete()
            _report(f"The last of them is {KEPT_FOR.days} days old.")


def body_of(post: UnreadableReport, *, actor: Actor) -> bytes:
    actor.require(Role.OPERATOR)
    if not post.has_body:
        raise Conflict("This post was refused, so its body was not kept.")
    return zlib.decompress(post.content)


@writing()
def dismiss(post: UnreadableReport, *, actor: Actor) -> None:
    actor.require(Role.OPERATOR)
    audit.record(actor, "puppet-report.dismiss", post, node=post.node, reason=post.reason)
    post.delete()
    _report(Deliberate(f"{actor.name} dismissed them."))


def _report(how_it_ended: str = "") -> None:
    newest = UnreadableReport.objects.first()
    observed = [observations.unreadable(newest)] if newest else []
    report("puppet-reports", observed, lambda _: how_it_ended, observations.SOURCE)
