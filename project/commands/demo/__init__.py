"""`trimtab up --demo`: a small fleet of real agents, with real faults done to it."""

from project.commands.demo import compute, services
from project.commands.endpoint import Endpoint
from project.commands.supervisor import Supervisor


def start_fleet(supervisor: Supervisor, endpoint: Endpoint, libvirt: str | None) -> list[str]:
    compute.start_hypervisors(supervisor, endpoint, libvirt)
    return [*services.stage(supervisor, endpoint), *compute.stage(supervisor, libvirt)]
