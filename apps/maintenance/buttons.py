from django.urls import reverse

from apps.agents.models import Host
from apps.agents.observations import maintenance_button
from apps.core.actor import Role
from apps.core.pages.cells import Button
from apps.core.questions import digest

BEGIN_TICKED = "Put these in maintenance for two hours? They leave discovery, and their runs and alerts are held."
END_TICKED = "Put these back in service now?"


def mark(host: Host) -> str:
    """Differs once somebody has begun, changed or ended a maintenance."""
    return digest((host.pk, host.maintenance))


def offered(host: Host) -> list[Button]:
    if not host.maintenance:
        return [maintenance_button(host)]
    url, question = reverse("api:host-maintenance", args=[host.name]), f"Put {host} back in service now?"
    return [
        maintenance_button(host),
        Button("End maintenance", url, Role.OPERATOR, question, "delete").about(mark(host)),
    ]
