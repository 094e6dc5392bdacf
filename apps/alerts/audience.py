"""Whom a delivery is for. Nobody is told that something is over who never heard that it began."""

from django.db.models import Q, QuerySet

from apps.alerts.models import Delivery

State = Delivery.State


def among(addresses: list[str], delivery: Delivery) -> list[str]:
    """Those who have got the mail that this one follows, or will get it first."""
    if _is_for_all(delivery):
        return addresses
    earlier = _earlier(delivery).filter(Q(state=State.SENT) | Q(state=State.PENDING) & ~Q(only_for=""))
    told = {address for each in earlier.values_list("recipients", flat=True) for address in each}
    return [address for address in addresses if address in told]


def includes_webhook(delivery: Delivery) -> bool:
    return _is_for_all(delivery) or _earlier(delivery).filter(state=State.SENT).exists()


def _earlier(delivery: Delivery) -> QuerySet[Delivery]:
    return Delivery.objects.filter(channel=delivery.channel, message_id__in=delivery.follows).order_by()


def _is_for_all(delivery: Delivery) -> bool:
    """Also if retention has deleted the record of who was told."""
    return not delivery.follows or _earlier(delivery).values("message_id").distinct().count() < len(delivery.follows)
