"""Ends deliveries that their route no longer wants, which would otherwise wait for ever."""

from apps.alerts import notices
from apps.alerts.models import Channel, Delivery, Reason, Route

State = Delivery.State
DELETED = "The route was deleted before this could be sent."


def why_unwanted(route: Route | None, channel: str, reason: str, only_for: str) -> str:
    if route is None:
        return DELETED
    if channel not in route.channels():
        lost = "recipients were" if channel == Channel.EMAIL else "webhook was"
        return f"The {lost} removed before this could be sent."
    if only_for and only_for not in route.recipients:
        return f"{only_for} was removed from the route before this could be sent."
    if not route.enabled and (reason != Reason.TEST or channel not in Channel.usable()):
        return "The route was switched off before this could be sent."
    return ""


def drop_unwanted(route: Route) -> None:
    """Within `writing`, once the route has changed."""
    waiting = route.deliveries.filter(state=State.PENDING).order_by()
    for sort in list(waiting.values("channel", "reason", "only_for").distinct()):
        if why := why_unwanted(route, **sort):
            dropped = waiting.filter(**sort)
            messages = set(dropped.values_list("message_id", flat=True))
            dropped.update(state=State.FAILED, error=why)
            for message in messages:
                notices.note_failed(sort["channel"], message)
    route.notices.exclude(channel__in=route.channels()).delete()
    route.bounces.exclude(address__in=route.recipients).delete()
    notices.owe_to_new_recipients(route)
    notices.cut_pauses_short(route.notices.all())


def drop_all(route: Route) -> None:
    """Before the route is deleted."""
    route.deliveries.filter(state=State.PENDING).update(state=State.FAILED, error=DELETED)
