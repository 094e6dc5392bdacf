"""Services and checks as agent and server exchange them."""

import hashlib
from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

import msgspec

from trimtab_agent.shared.text import MAX_NAME, MAX_OUTPUT_BYTES

Status = Literal["passing", "warning", "critical"]
STATUSES: tuple[Status, ...] = ("passing", "warning", "critical")
MAX_CHECK_ID = 320
MAX_SERVICES_PER_HOST = 5000
MAX_CHECKS_PER_SERVICE = 64

# Consul's names for the checks that no user defines.
LIVENESS_CHECK = "serfHealth"
NODE_MAINTENANCE = "_node_maintenance"
SERVICE_MAINTENANCE = "_service_maintenance:"

WITHDRAWN = (
    "It stayed critical, so DeregisterCriticalServiceAfter took it out of the catalog. It returns when it is well."
)

_STORABLE = r"\A[^\x00]*\Z"
Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME, pattern=_STORABLE)]
CheckName = Annotated[str, msgspec.Meta(max_length=MAX_CHECK_ID, pattern=_STORABLE)]
Text = Annotated[str, msgspec.Meta(max_length=MAX_OUTPUT_BYTES, pattern=_STORABLE)]
Port = Annotated[int, msgspec.Meta(ge=0, le=65535)]


class TaggedAddress(NamedTuple):
    address: Name
    port: Port


class NamedPort(NamedTuple):
    name: Name
    port: Port
    default: bool = False


class Locality(NamedTuple):
    region: Name
    zone: Name


class Service(msgspec.Struct, frozen=True, omit_defaults=True):
    id: Name
    name: Name
    address: Name = ""
    port: Port = 0  # with named ports, the default one
    tags: tuple[Text, ...] = ()
    meta: dict[Name, Text] = {}
    weights: tuple[int, int] = (1, 1)
    enable_tag_override: bool = False
    tagged_addresses: dict[Name, TaggedAddress] = {}  # only those that were given, such as "wan"
    ports: tuple[NamedPort, ...] = ()
    socket_path: Text = ""
    locality: Locality | None = None


class Check(msgspec.Struct, frozen=True, omit_defaults=True):
    """A check's result. How it is run (URL, headers, command) may hold secrets, and never leaves the host."""

    id: CheckName
    name: CheckName
    type: Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9]{0,16}\Z")]
    status: Status
    output: Text = ""
    notes: Text = ""
    endpoint: Text = ""  # the host and port that it probes, which its output names too
    awaited: bool = False  # it has not been probed yet, so its status says nothing of the service


class ServiceReport(msgspec.Struct, frozen=True, omit_defaults=True):
    service: Service
    checks: tuple[Check, ...] = ()
    token: Name = ""  # the proof of the token that it was registered with
    file: Text = ""  # empty when it came through the API
    withdrawn: bool = False  # from a file, and out of the catalog until it is well: DeregisterCriticalServiceAfter


class FileProblem(msgspec.Struct, frozen=True, omit_defaults=True):
    file: Text
    message: Text
    kept: tuple[Name, ...] = ()  # IDs of services that stay as this file last defined them


class Impairment(msgspec.Struct, frozen=True):
    """Trouble of the agent's own."""

    subject: Name
    cause: Text
    remedy: Text


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=STATUSES.index, default="passing")


def is_maintenance(check_id: str) -> bool:
    return check_id == NODE_MAINTENANCE or check_id.startswith(SERVICE_MAINTENANCE)


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


def _without_output(checks: Iterable[Check]) -> list[tuple[str, ...]]:
    return sorted(
        (check.id, check.name, check.type, check.status, check.notes, *(["awaited"] if check.awaited else []))
        for check in checks
    )


def service_digest(report: ServiceReport) -> str:
    """Leaves out check output, which changes all the time and means nothing to the catalog's answers."""
    return _hash([report.service, _without_output(report.checks), report.token, report.file])


def host_digest(
    service_digests: Iterable[str],
    node_checks: Iterable[Check],
    problems: Iterable[FileProblem],
    impairments: Iterable[Impairment] = (),
) -> str:
    """What only a later agent can say adds nothing while it is absent, so every release comes to the same digest."""
    return _hash([sorted(service_digests), _without_output(node_checks), list(problems), *impairments])
