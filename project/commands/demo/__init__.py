"""`trimtab up --demo`: a small fleet of real agents, with real faults done to it."""

from project.commands.demo import compute, configuration, services
from project.commands.endpoint import Endpoint
from project.commands.supervisor import Supervisor


def start_fleet(supervisor: Supervisor, endpoint: Endpoint, libvirt: str | None) -> list[str]:
    configuration.push_revisions()
    compute.start_hypervisors(supervisor, endpoint, libvirt)
    return [
        *services.stage(supervisor, endpoint),
        *configuration.stage(supervisor),
        *compute.stage(supervisor, libvirt),
    ]
