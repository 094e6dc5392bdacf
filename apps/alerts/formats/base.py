"""What a format's module provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime

from apps.alerts.message import Message
from apps.alerts.models import Delivery, Reason, Receiver, Route


class Format(ABC):
    name: str
    final_statuses: Collection[int]  # any other refusal is retried
    hints: Mapping[int, str] = {}  # by status; an answer's own words are not kept, since they may quote a secret
    spacing = 0.0  # the least seconds between two posts
    never_digested: frozenset[Reason] = frozenset()
    # Of a receiver that holds an incident open until it is told otherwise. Its messages have an `incident`.
    keeps_incidents = False
    most_waiting = 50  # posts of one sort. It gets no digests, so this keeps a storm from holding up what comes next
    acknowledges = False
    resend_seconds: float | None = None  # if it needs what is open again and again

    @abstractmethod
    def body(self, route: Route, message: Message) -> str:
        """As it is stored and shown to viewers, so with no secret in it."""

    def posts(self, receiver: Receiver, delivery: Delivery) -> Iterator[bytes]:
        """What goes on the wire for one try."""
        yield delivery.text.encode()

    def headers(self, receiver: Receiver, delivery: Delivery) -> dict[str, str]:
        return {}


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
