"""What a channel's module provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from django.db.models import QuerySet

from apps.alerts.message import Message
from apps.alerts.models import Delivery, Reason, Route


@dataclass(frozen=True)
class Outcome:
    """Of one try at a delivery. If it is still pending, it is tried again."""

    state: Delivery.State | None  # None if it turned out to be for nobody
    error: str = ""
    put_off: dict[str, str] = field(default_factory=dict)  # recipients to try again though the rest is done, and why
    bounced: dict[str, str] = field(default_factory=dict)  # recipients who were refused for good, and why
    retry_after: float = 0  # seconds, if the other end named any


class Notifier(ABC):
    """Words and sends the deliveries of one channel."""

    threads: int  # how many deliveries a worker may have on the wire
    # For the sentences that say why alerts are not arriving.
    name: str
    delivery_name: str
    retrying: str
    removed: str

    @abstractmethod
    def is_on(self, route: Route) -> bool: ...

    @abstractmethod
    def render(self, route: Route, message: Message) -> Delivery:
        """A new delivery, with only its content filled in."""

    @abstractmethod
    def send(self, route: Route, delivery: Delivery) -> Outcome:
        """Uses the route's present settings, so that correcting them frees what waits."""

    def never_digested(self, route: Route) -> frozenset[Reason]:
        return frozenset()

    def addressees(self, route: Route) -> list[str]:
        return [self.name]

    def why_unusable(self) -> str:
        """What the server lacks for it, if anything."""
        return ""

    def why_broken(self, route: Route) -> str:
        return ""

    def route_changed(self, route: Route) -> None:  # noqa: B027
        """Runs in the write that saved the route."""


def predecessors(delivery: Delivery) -> QuerySet[Delivery] | None:
    """Nobody is told that something is over who never heard that it began, so only those who got these are told.

    None if it is for all: it follows nothing, or retention has deleted the record of who was told.
    """
    earlier = Delivery.objects.filter(channel=delivery.channel, message_id__in=delivery.follows).order_by()
    is_for_all = not delivery.follows or earlier.values("message_id").distinct().count() < len(delivery.follows)
    return None if is_for_all else earlier
