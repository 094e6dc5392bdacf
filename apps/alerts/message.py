"""What a route is told at one time, on one channel."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from django.urls import reverse

from apps.alerts.models import Incident, Reason, Route
from apps.core.timeline.entries import Entry
from apps.findings.groups import Group
from apps.findings.models import Finding
from apps.findings.timeline import changes_before

MOST_LISTED = 25
DIGEST = "digest-"  # how a digest's key begins
ChangesOf = Callable[[Finding], list[Entry]]


@dataclass(frozen=True)
class Message:
    reason: Reason
    causes: Sequence[Group] = ()  # a test has none, and only a digest has several
    key: str = ""  # the group as the route knows it: a finding's own may change while it is open
    still_open: int = 0
    follows: frozenset[uuid.UUID] = frozenset()  # if any: it is only for those who got one of these messages
    id: uuid.UUID = field(default_factory=uuid.uuid4, compare=False)
    incident: Incident | None = None  # for a receiver that keeps them
    note: str = ""  # what the findings do not say of that incident
    changes_of: ChangesOf = field(default=changes_before, compare=False)

    @property
    def findings(self) -> list[Finding]:
        return [finding for cause in self.causes for finding in cause.findings]

    @property
    def severity(self) -> str | None:
        return min((cause.severity for cause in self.causes), default=None)

    @property
    def url(self) -> str:
        if len(self.causes) == 1:
            return self.causes[0].url
        if self.causes or (self.incident and self.incident.labels["kind"] != "test"):
            return f"{reverse('findings')}?state="
        return reverse("routes")

    @property
    def is_ending(self) -> bool:
        return self.reason in (Reason.CLEARED, Reason.ENDED)

    @property
    def has_cure(self) -> bool:
        """Whether it is about one cause, and that still needs curing."""
        if len(self.causes) != 1 or self.is_ending:
            return False
        return self.reason == Reason.FLAPPING or not self.causes[0].lead.resolution

    @property
    def cure_url(self) -> str:
        """The link for a person to follow."""
        return f"{self.causes[0].lead.get_absolute_url()}#cure" if self.has_cure else self.url

    @cached_property
    def changes(self) -> list[Entry]:
        """What changed just before the first cause began."""
        return self.changes_of(self.causes[0].lead) if self.causes and not self.is_ending else []

    @property
    def state(self) -> str:
        """The word that leads a subject."""
        words = {Reason.OPENED: f"{self.severity}", Reason.REMINDER: f"still {self.severity}"}
        return words.get(self.reason, self.reason.value).upper()

    def title(self, route: Route) -> str:
        if self.reason == Reason.RESENT:
            return "All that is still firing"
        if not self.causes:
            return self.incident.title if self.incident else f"The route {route} works"
        lead, count, left = self.causes[0].title, len(self.findings), self.still_open
        title = lead if len(self.causes) == 1 else f"Digest of {len(self.causes)} causes, led by {lead}"
        tallies = [f"{count} findings"] * (count > 1) + [f"{left} more still open"] * bool(left)
        return title + (f" ({', '.join(tallies)})" if tallies else "")


def digest(messages: Sequence[Message]) -> Message:
    """All in one, which the route knows as one group from then on."""
    if len(messages) == 1:
        return messages[0]
    messages = sorted(messages, key=lambda each: each.reason != Reason.ENDED)  # "cleared" only if all of them are
    is_for_all = not all(each.follows for each in messages)
    return Message(
        messages[0].reason,
        [cause for each in messages for cause in each.causes],
        DIGEST + uuid.uuid4().hex[:16],
        sum(each.still_open for each in messages),
        frozenset() if is_for_all else frozenset().union(*(each.follows for each in messages)),
        changes_of=messages[0].changes_of,
    )
