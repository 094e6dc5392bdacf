from django.db.models import Max

from apps.core import sight
from apps.core.pages.base import LivePage
from apps.findings.models import Finding, FindingEvent


class ShowsFindings(LivePage):
    """A page that is drawn again at the first poll after any finding has changed, whatever that costs."""

    def news(self) -> object:
        # Each change in a finding's life is an event. New evidence or a new remedy only moves its time.
        return (
            sight.why_blind(),
            FindingEvent.objects.aggregate(Max("pk")),
            Finding.objects.aggregate(Max("described_at")),
        )
