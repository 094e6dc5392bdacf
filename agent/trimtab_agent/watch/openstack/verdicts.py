"""What Nova holds against each host, and whether that is fair."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from trimtab_agent.watch.openstack.blame import Blame, Failure
from trimtab_agent.watch.openstack.known import Hypervisor, Known

# `untried`: Nova has no build on record for it. `unknown`: its builds are unread, under way, or of many nodes.
Status = Literal["clear", "sidelined", "degraded", "broken", "untried", "unknown"]


@dataclass(frozen=True)
class Verdict:
    host: str
    status: Status
    failures: list[Failure]  # since its last success, oldest first
    last_success: datetime | None
    probable: bool = False  # the evidence is thin or incomplete
    maybe_restarted: bool = False  # its service has come back up since the last failure
    on_trial: bool = False  # it has failures, and a build under way that may clear them

    @property
    def counter(self) -> int:
        """The estimate of Nova's `failed_builds`."""
        return len(self.failures)

    @property
    def own_failures(self) -> list[Failure]:
        return [each for each in self.failures if each.culprit == "host"]

    @property
    def fair(self) -> bool:
        return self.status in ("degraded", "broken")


@dataclass(frozen=True)
class Capacity:
    hosts: int
    vcpus: int
    memory_mb: int
    free_memory_mb: int

    @classmethod
    def of(cls, hypervisors: Collection[Hypervisor]) -> "Capacity":
        nodes = [node for each in hypervisors for node in each.nodes]
        return cls(
            len(hypervisors),
            sum(node.vcpus for node in nodes),
            sum(node.memory_mb for node in nodes),
            sum(max(0, node.memory_mb - node.memory_mb_used) for node in nodes),
        )


def judge(known: Known, blame: Blame) -> dict[str, Verdict]:
    unseen = {gap.part for gap in known.gaps}
    behind = bool(unseen & {"hosts", "builds"})  # a later success or failure may not have been read
    # How such a build ends will show whose fault its failures were.
    retrying = {
        server
        for server in known.building.keys() - {each.id for each in known.stuck}
        if (build := known.builds.get(server)) and build.attempts and build.attempts[-1].outcome == "running"
    }
    busy = {known.builds[server].attempts[-1].host for server in retrying}
    verdicts = {}
    for host, hypervisor in known.hypervisors.items():
        if hypervisor.is_pool:
            verdicts[host] = Verdict(host, "unknown", [], None)
            continue
        failures, record = blame.failures.get(host, []), blame.records.get(host)
        last_success = record.success[0].ended if record and record.success else None
        own = sum(each.culprit == "host" for each in failures)
        status: Status
        if failures and not all(each.build.server in retrying for each in failures):
            status = "broken" if own > 1 else "degraded" if own else "sidelined"
        elif failures or behind or hypervisor.state == "unknown":
            status = "unknown"
        else:
            status = "clear" if last_success else "unknown" if "history" in unseen else "untried"
        returned = hypervisor.returned_at
        restarted = bool(failures and returned and returned > failures[-1].attempt.ended)
        thin = own == 1 or (not own and any(each.culprit == "unclear" for each in failures))
        probable = bool(failures) and (thin or restarted or "builds" in unseen)
        verdicts[host] = Verdict(
            host, status, failures, last_success, probable, restarted, bool(failures) and host in busy
        )
    return verdicts


def in_service(hypervisor: Hypervisor) -> bool:
    return hypervisor.enabled and hypervisor.state == "up"
