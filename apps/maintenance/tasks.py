from django.db.models import Min
from django.utils import timezone

from apps.agents.models import Host
from apps.core.jobs import job
from apps.maintenance import actions


@job(every=10, topics=[actions.MAINTENANCE_TOPIC])
def end_maintenances() -> float | None:
    actions.end_those_due()
    end = Host.objects.in_maintenance().aggregate(next=Min("maintenance_until"))["next"]
    return max((end - timezone.now()).total_seconds(), 0) if end else None
