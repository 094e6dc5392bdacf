"""The hypervisors as the scheduler sees them."""

from collections.abc import Iterable

from django.db.models import Count, Q, Sum

from apps.agents.models import AGENT_TOPIC, HOST_TOPIC, Agent
from apps.core.changes import changed_since, current_index
from apps.hypervisors import evidence_store
from apps.hypervisors.evidence_store import EVIDENCE_TOPIC
from apps.hypervisors.models import Attempt, Hypervisor
from apps.hypervisors.models.hypervisors import HYPERVISOR_TOPIC
from apps.hypervisors.scheduler.evidence.records import Evidence, HostRecord
from apps.hypervisors.scheduler.inputs import Host, Job, Resources
from apps.hypervisors.scheduler.snapshot import Snapshot

_MOST_PATCHED = 500  # with more changes, loading all is as quick


def link(network: str = "", bridge: str = "") -> str:
    return f"network {network}" if network else f"bridge {bridge}"


def as_hosts(hypervisors: Iterable[Hypervisor]) -> dict[int, Host]:
    rows = {each.pk: each for each in hypervisors}
    claims = Attempt.objects.claiming()
    claims = claims.filter(hypervisor__in=rows) if len(rows) <= _MOST_PATCHED else claims
    totals = claims.order_by().values_list("hypervisor")
    sums = totals.annotate(
        Sum("instance__vcpus"),
        Sum("instance__memory_mb"),
        Sum("instance__disk_gb"),
        building=Count("pk", filter=Q(outcome=Attempt.Outcome.BUILDING)),
    )
    booked = {key: figures for key, *figures in sums}
    return {key: _as_host(row, *booked.get(key, (0, 0, 0, 0))) for key, row in rows.items()}


def _as_host(row: Hypervisor, vcpus: int, memory_mb: int, disk_gb: int, building: int) -> Host:
    others = row.unclaimed_guests()
    return Host(
        row.name,
        capacity=Resources(row.vcpus, row.memory_mb, row.disk_gb - row.other_data_gb),
        # One that is off can be started at any time, so it counts too.
        used=Resources(
            vcpus + sum(guest.vcpus for guest in others),
            memory_mb + sum(guest.memory_mb for guest in others),
            disk_gb + sum(guest.disk_gb for guest in others),
        ),
        building=building,
        alive=row.takes_orders,
        maintenance=bool(row.maintenance),
        environment=row.host.environment.name,
        labels=row.host.labels,
        links=frozenset([*(link(network=name) for name in row.networks), *(link(bridge=name) for name in row.bridges)]),
    )


class FleetView:
    """Kept between decisions, because loading 1,000 hosts takes a hundred times longer than choosing among them.

    Call `refresh` in a snapshot, or in a write before it changes anything. The view then holds only what is committed.
    Threads must not share one.
    """

    def __init__(self) -> None:
        self.snapshot = Snapshot([])
        self.keys: dict[str, int] = {}  # by name
        self.records: dict[str, HostRecord] = {}
        self._index: int | None = None

    def refresh(self) -> "FleetView":
        index, seen = current_index(), self._index
        if index != seen:
            self._index = None  # if this fails half-way, the next call starts afresh
            if seen is None or seen > index or not self._patch(list(changed_since(seen))):
                self._load()
            self._index = index
        return self

    def evidence(self, job: Job | None = None) -> Evidence:
        return evidence_store.load(job, self.records)

    def _load(self) -> None:
        hosts = as_hosts(Hypervisor.objects.in_fleet().order_by("pk"))
        self.snapshot = Snapshot(hosts.values())
        self.keys = {host.name: key for key, host in hosts.items()}
        self.records = evidence_store.host_records()

    def _patch(self, topics: list[str]) -> bool:
        """Returns False if too much has changed, or a hypervisor has come or gone."""
        keys = {int(key) for prefix in (HOST_TOPIC, HYPERVISOR_TOPIC) for key in _under(prefix, topics)}
        agents, judged = _under(AGENT_TOPIC, topics), _under(EVIDENCE_TOPIC, topics)
        if len(keys) + len(agents) + len(judged) > _MOST_PATCHED:
            return False
        keys.update(Agent.objects.filter(pk__in=agents).values_list("host", flat=True))
        hosts = as_hosts(Hypervisor.objects.in_fleet().filter(pk__in=keys).order_by())
        if hosts.keys() != keys.intersection(self.keys.values()):
            return False
        for host in hosts.values():
            self.snapshot.put(host)
        for name in judged:
            self.records.pop(name, None)
        self.records |= evidence_store.host_records(judged)
        return True


def _under(prefix: str, topics: list[str]) -> list[str]:
    return [topic.removeprefix(prefix) for topic in topics if topic.startswith(prefix)]
