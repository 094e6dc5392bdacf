import msgspec
from django.db import models

from apps.agents.models import Host
from apps.core.sealed_fields import SealedJSONField
from trimtab_agent.shared.drift import DriftReport
from trimtab_agent.shared.text import storable_json


class HostDrift(models.Model):
    """What a host's agent last said of drift. The diffs are here, sealed, since a finding is for viewers and alerts."""

    host = models.OneToOneField(Host, models.CASCADE, primary_key=True, related_name="drift")
    environment = models.CharField(max_length=253, help_text="The host's, when this was said.")
    stored = SealedJSONField(default=dict)
    has_findings = models.BooleanField(default=False, db_index=True)

    def __str__(self) -> str:
        return str(self.host)

    @property
    def report(self) -> DriftReport:
        return msgspec.convert(self.stored, DriftReport)

    @report.setter
    def report(self, report: DriftReport) -> None:
        self.stored = storable_json(msgspec.json.decode(msgspec.json.encode(report)))
