from dataclasses import dataclass, field

from apps.alerts.models import Delivery


@dataclass(frozen=True)
class Outcome:
    """Of one try at a delivery. If it is still pending, it is tried again."""

    state: Delivery.State | None  # None if it turned out to be for nobody
    error: str = ""
    put_off: dict[str, str] = field(default_factory=dict)  # recipients to try again though the rest is done, and why
    bounced: dict[str, str] = field(default_factory=dict)  # recipients who were refused for good, and why
