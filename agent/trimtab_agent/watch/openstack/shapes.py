"""The fields of Nova's and Placement's answers that are read."""

from datetime import UTC, datetime

from msgspec import Struct, field

from trimtab_agent.watch.openstack.known import LONG_AGO, Node, Server

_LONGEST_FAULT = 300


def utc(moment: datetime) -> datetime:
    """Nova leaves the zone off most of its times."""
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class Link(Struct):
    rel: str


class Ref(Struct):
    id: str = ""


class Service(Struct):
    host: str
    status: str  # UNKNOWN in a down cell, and then nothing below is given
    state: str = ""
    zone: str | None = None
    forced_down: bool = False
    updated_at: datetime | None = None


class Services(Struct):
    services: list[Service]


class ServiceRef(Struct):
    host: str


class ComputeNode(Struct):
    id: str
    hypervisor_hostname: str
    service: ServiceRef
    vcpus: int | None = None
    memory_mb: int | None = None
    memory_mb_used: int | None = None
    host_ip: str | None = None

    def node(self) -> Node:
        sizes = self.vcpus or 0, self.memory_mb or 0, self.memory_mb_used or 0
        return Node(self.id, self.hypervisor_hostname, *sizes, self.host_ip or "", self.service.host)


class ComputeNodes(Struct):
    hypervisors: list[ComputeNode]


class Fault(Struct):
    message: str = ""


class ServerRow(Struct):
    """All but the ID is absent from a brief list, and most of it for a server in a down cell."""

    id: str
    name: str = ""
    status: str = "UNKNOWN"
    tenant_id: str = ""
    image: Ref | str = ""
    created: datetime = LONG_AGO
    updated: datetime | None = None
    fault: Fault | None = None
    task: str | None = field(default=None, name="OS-EXT-STS:task_state")
    host: str | None = field(default=None, name="OS-EXT-SRV-ATTR:host")
    node: str | None = field(default=None, name="OS-EXT-SRV-ATTR:hypervisor_hostname")
    launched_at: str | None = field(default=None, name="OS-SRV-USG:launched_at")

    def server(self) -> Server:
        return Server(
            id=self.id,
            name=self.name,
            project=self.tenant_id,
            image=self.image.id if isinstance(self.image, Ref) else "",
            status=self.status,
            task=self.task or "",
            host=self.host or "",
            node=self.node or "",
            created=utc(self.created),
            updated=utc(self.updated or self.created),
            launched=bool(self.launched_at),
            fault=self.fault.message[:_LONGEST_FAULT] if self.fault else "",
        )


class Servers(Struct):
    servers: list[ServerRow]
    servers_links: list[Link] = []


class OneServer(Struct):
    server: ServerRow


class Event(Struct):
    event: str
    start_time: datetime
    finish_time: datetime | None = None
    host: str | None = ""  # left out for a credential that may not see it, and null if Nova did not record it


class Action(Struct):
    action: str
    request_id: str
    start_time: datetime
    events: list[Event] | None = None


class Actions(Struct):
    actions: list[Action] = field(name="instanceActions")
    links: list[Link] = []


class OneAction(Struct):
    action: Action = field(name="instanceAction")


class Migration(Struct):
    uuid: str | None
    instance_uuid: str
    source_compute: str | None
    status: str
    migration_type: str | None = None


class Migrations(Struct):
    migrations: list[Migration]
    migrations_links: list[Link] = []


class Allocation(Struct):
    resources: dict[str, int]


class Allocations(Struct):
    allocations: dict[str, Allocation]  # a provider's by consumer, or a consumer's by provider
    project_id: str = ""
