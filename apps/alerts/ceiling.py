"""How many messages a route's channel may get one by one. What is beyond that goes into a digest."""

from collections.abc import Collection

from apps.alerts.evaluation import Evaluation
from apps.alerts.models import Channel, Delivery, Reason

WINDOW = 600
BETWEEN_DIGESTS = 60
# A receiver closes or repeats what it opened under that alert's own group, so these posts cannot be merged.
_BY_GROUP = {Reason.CLEARED, Reason.ENDED, Reason.REMINDER}


def is_exceeded(evaluation: Evaluation, reasons: Collection[Reason], count: int) -> bool:
    """Each sort of message has its own allowance, so that reminders and good news never delay an alert."""
    if evaluation.channel == Channel.WEBHOOK and _BY_GROUP.issuperset(reasons):
        return False
    return count + _queued(evaluation, reasons, WINDOW, is_digest=False) > evaluation.route.ceiling


def may_digest(evaluation: Evaluation, reasons: Collection[Reason]) -> bool:
    return not _queued(evaluation, reasons, BETWEEN_DIGESTS, is_digest=True)


def _queued(evaluation: Evaluation, reasons: Collection[Reason], within: float, *, is_digest: bool) -> int:
    recent = Delivery.objects.filter(
        route=evaluation.route, channel=evaluation.channel, queued_uptime__gt=evaluation.now - within
    )
    return recent.filter(reason__in=reasons, only_for="", is_digest=is_digest).count()
