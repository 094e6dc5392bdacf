"""What has been decided about an instance, and what stands against a hypervisor."""

from dataclasses import dataclass
from datetime import datetime

import msgspec

from apps.core import clocks
from apps.core.actor import Actor, Role
from apps.core.changes import snapshot
from apps.hypervisors.dates import moment
from apps.hypervisors.fleet import FleetView
from apps.hypervisors.models import Hypervisor, Instance, SchedulerSettings
from apps.hypervisors.scheduler.decision import Decision
from apps.hypervisors.scheduler.evidence.assessment import Health, health


@dataclass(frozen=True)
class Placement:
    at: datetime
    host: str | None
    outcome: str  # an attempt's, or "refused"
    reason: str
    decision: Decision | None  # it describes other hosts, so a tenant does not get it


def placements(instance: Instance, actor: Actor) -> list[Placement]:
    """Oldest first."""

    def shown(stored: object) -> Decision | None:
        return msgspec.convert(stored, Decision) if stored and actor.has(Role.VIEWER) else None

    attempts = instance.attempts.select_related("hypervisor__host")
    made = [Placement(a.started_at, a.hypervisor.name, a.outcome, a.reason, shown(a.decision)) for a in attempts]
    if refusal := instance.refusal:
        made.append(Placement(moment(refusal["at"]), None, "refused", refusal["reason"], shown(refusal["decision"])))
    return made


@snapshot()
def health_of(hypervisor: Hypervisor) -> Health:
    fleet, now = FleetView().refresh(), clocks.listened()
    return health(fleet.evidence(), hypervisor.name, fleet.snapshot.in_service, now, SchedulerSettings.current())
