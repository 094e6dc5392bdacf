from dataclasses import dataclass

from apps.alerts.models import Delivery


@dataclass(frozen=True)
class Outcome:
    """Of one try at a delivery. If it is still pending, it is tried again."""

    state: Delivery.State
    error: str = ""
