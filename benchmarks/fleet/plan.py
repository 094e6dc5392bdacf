"""What each host of the fleet is, runs and watches. All of it follows from the host's number."""

import random
from dataclasses import dataclass
from uuid import UUID

from trimtab_agent.config.facts import built_in
from trimtab_agent.shared.credentials import proof_of
from trimtab_agent.shared.services import Check, Service, ServiceReport

SERVICES_EACH = WATCHES_EACH = 5
ENVIRONMENT = "production"
POPULAR = "popular"  # the service that every agent comes to watch
POPULAR_INSTANCES = 20
PORT = 8080
_FACTS = built_in()


@dataclass(frozen=True)
class Plan:
    agents: int
    names: int
    changes_a_second: float
    seconds_between_runs: float

    def all_names(self) -> list[str]:
        return [_name(number) for number in range(self.names)]

    def services_of(self, host: int) -> list[ServiceReport]:
        return [service(_name((host * SERVICES_EACH + each) % self.names)) for each in range(SERVICES_EACH)]

    def watched_by(self, host: int) -> list[str]:
        return [_name(number) for number in random.Random(host).sample(range(self.names), WATCHES_EACH)]


def _name(number: int) -> str:
    return f"service-{number:04}"


def host_name(host: int) -> str:
    return f"host-{host:05}"


def address(host: int) -> str:
    return f"10.{host >> 16}.{host >> 8 & 255}.{host & 255}"


def agent_id(host: int) -> UUID:
    return UUID(int=random.Random(f"agent {host}").getrandbits(128), version=4)


def agent_secret(host: int) -> str:
    return f"secret-of-{host}"


def session(host: int) -> str:
    return f"session-of-{host}"


def facts(host: int) -> dict[str, object]:
    return _FACTS | {"hostname": host_name(host)}


def token_secret(name: str) -> str:
    """Each name has a token of its own, with that service identity."""
    return f"token-of-{name}"


def service(name: str) -> ServiceReport:
    output = "HTTP GET http://localhost:8080/health: 200 OK"
    check = Check(f"service:{name}", f"Service '{name}' check", "http", "passing", output)
    return ServiceReport(Service(name, name, port=PORT, tags=("v1",)), (check,), proof_of(token_secret(name)))
