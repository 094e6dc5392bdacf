"""What a route is told at one time, whatever the channel."""

import uuid
from dataclasses import dataclass, field

from apps.alerts.models import Reason
from apps.findings.groups import Group

MOST_LISTED = 25


@dataclass(frozen=True)
class Message:
    reason: Reason
    group: Group | None = None  # a test has none
    key: str = ""  # the group as the route knows it: a finding's own may change while it is open
    still_open: int = 0
    id: uuid.UUID = field(default_factory=uuid.uuid4, compare=False)
