"""Finds the checks that stay critical, and the services with no instance left."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Exists, OuterRef, Q

from apps.agents.models import Agent, Host
from apps.agents.observations import absence
from apps.core import clocks
from apps.core.changes import snapshot, writing
from apps.core.prepared import Prepared
from apps.findings.actions import is_reported, report
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Cause, Observation, Place, facts
from apps.services.models import CatalogCheck, CatalogService
from trimtab_agent.shared.services import LIVENESS_CHECK, is_maintenance
from trimtab_agent.shared.text import quoted

SCOPE = "health"
PATIENCE = 1.0
# A new check is critical until its first result. This keeps each registration from being a finding.
FIRST_PATIENCE = 3.0
MOST_INSTANCES_SHOWN = 20
_Checks = dict[tuple[int, int | None], list[CatalogCheck]]

_critical = CatalogCheck.objects.filter(status="critical")
_names_on = Prepared(lambda nodes: CatalogService.objects.filter(node__in=nodes).values_list("name_key", flat=True))
_node_listing = Prepared(
    lambda host, key: CatalogService.objects.filter(node__name_key=host, service_id=key).values_list("node", flat=True)
)
_critical_on = Prepared(lambda node: _critical.filter(node=node).values_list("pk"))
_still_served = Prepared(
    lambda names: (
        CatalogService.objects.filter(name_key__in=names)
        .exclude(Exists(_critical.filter(service=OuterRef("pk"))))
        .exclude(Exists(_critical.filter(node=OuterRef("node"), service=None)))
        .values_list("name_key", flat=True)
        .distinct()
    )
)
_instances_of = Prepared(
    lambda names: CatalogService.objects.filter(name_key__in=names).select_related("node__host__environment")
)


@dataclass(frozen=True)
class _Instance:
    row: CatalogService
    critical: list[CatalogCheck]  # its node's, then its own

    @property
    def host(self) -> Host:
        return self.row.node.host

    @property
    def is_absent(self) -> bool:
        return any(check.check_id == LIVENESS_CHECK for check in self.critical)


@writing()
def report_health() -> None:
    report(SCOPE, _observe(), _how_it_ended)


@snapshot()
def is_health_reported() -> bool:
    return is_reported(SCOPE, _observe())


def _observe() -> list[Observation]:
    critical: _Checks = defaultdict(list)
    for check in _critical.select_related("service", "node__host__environment"):
        critical[check.node_id, check.service_id].append(check)
    now = clocks.listened()
    return [*_failing_checks(critical, now), *_services_down(critical, now)]


def _has_recovered(finding: Finding) -> bool:
    """The usual end, told cheaply: the service is still listed, and nothing on its host is critical."""
    return any(not _critical_on(node) for node in _node_listing(finding.host.lower(), finding.subject))


def _how_it_ended(finding: Finding) -> str:
    if finding.kind == Kind.CHECK_FAILING and _has_recovered(finding):
        return ""
    if finding.kind == Kind.SERVICE_DOWN:
        rows = CatalogService.objects.filter(name_key=finding.subject.lower())
        gone = "Nothing serves it still: its last instance has left the catalog."
    else:
        rows = CatalogService.objects.filter(node__name_key=finding.host.lower(), service_id=finding.subject)
        gone = "It has left the catalog."
    own_check = CatalogCheck.objects.filter(node__name_key=finding.host.lower(), service=None, check_id=finding.subject)
    if not (rows.exists() or own_check.exists()):
        return gone
    of_rows = CatalogCheck.objects.filter(Q(service__in=rows) | Q(node__in=rows.values("node"), service=None))
    return "It is in maintenance." if _in_maintenance(list(of_rows.filter(status="critical"))) else ""


def _has_lasted(check: CatalogCheck, now: float) -> bool:
    patience = FIRST_PATIENCE if _is_new(check) else PATIENCE
    return check.check_id == LIVENESS_CHECK or check.status_began is None or now - check.status_began >= patience


def _order_of(check: CatalogCheck) -> tuple[float, datetime]:
    return check.status_began or 0, check.status_since


def _is_new(check: CatalogCheck) -> bool:
    return check.create_index == check.modify_index


def _in_maintenance(checks: list[CatalogCheck]) -> bool:
    return any(is_maintenance(check.check_id) for check in checks)


def _failing_checks(critical: _Checks, now: float) -> Iterator[Observation]:
    for (node_id, _), checks in critical.items():
        if _in_maintenance(checks + critical.get((node_id, None), [])):
            continue
        if failing := [check for check in checks if check.check_id != LIVENESS_CHECK and _has_lasted(check, now)]:
            failing.sort(key=lambda check: check.check_id)
            # A service's checks are one finding, under its ID. A host's own checks are one each.
            yield from [_failing(failing)] if failing[0].service else [_failing([check]) for check in failing]


def _failing(checks: list[CatalogCheck]) -> Observation:
    first, service, host = checks[0], checks[0].service, checks[0].node.host
    names = ", ".join(quoted(check.check_id) for check in checks)
    what = f"The checks {names} are" if len(checks) > 1 else f"The check {names} is"
    cure = (
        "Look at the service: it updates this check itself" if first.type == "ttl" else "Look at what the check probes"
    )
    return Observation(
        Kind.CHECK_FAILING,
        host.place,
        service.service_id if service else first.check_id,
        cause=f"{what} critical: {_summary(first)}",
        remedy=f"{cure}. For planned work, put {'the service' if service else 'the host'} in maintenance.",
        shared_cause=_ill_health(first),
        evidence=facts({check.check_id: check.output or "no output" for check in checks}),
    )


def _ill_health(check: CatalogCheck) -> Cause:
    if check.service:
        return Cause(f"health of {check.service.name_key}")
    return Cause(f"host check {check.check_id}", f"The host check {quoted(check.check_id)} is critical")


def _summary(check: CatalogCheck) -> str:
    line = check.output.strip().partition("\n")[0]
    if not line:
        return "it has had no result yet." if _is_new(check) else "it gave no output."
    return line[:200] + ("…" if len(line) > 200 else "")


def _services_down(critical: _Checks, now: float) -> Iterator[Observation]:
    if not critical:
        return
    struck = {checks[0].service.name_key for checks in critical.values() if checks[0].service}
    struck.update(_names_on([node for node, service in critical if service is None]))
    by_name: dict[str, list[_Instance]] = defaultdict(list)
    for row in _instances_of(struck - set(_still_served(struck))):
        of_instance = critical.get((row.node_id, None), []) + critical.get((row.node_id, row.pk), [])
        if not _in_maintenance(of_instance):
            by_name[row.name_key].append(_Instance(row, sorted(of_instance, key=lambda check: check.pk)))
    absent_hosts = {node for (node, _), each in critical.items() if any(c.check_id == LIVENESS_CHECK for c in each)}
    agents = {agent.host_id: agent for agent in Agent.objects.own().filter(host__in=absent_hosts)}
    for instances in by_name.values():
        # One instance that has stayed critical is enough, so that adding a fresh, failing one resolves nothing.
        if any(_has_lasted(check, now) for instance in instances for check in instance.critical):
            yield _down(sorted(instances, key=lambda each: (each.host.name, each.row.service_id)), agents)


def _down(instances: list[_Instance], agents: dict[int, Agent]) -> Observation:
    name = instances[0].row.service().name
    # The instance that fell last is what took the service down, so the finding goes with that cause.
    last = max(instances, key=lambda each: max(_order_of(check) for check in each.critical))
    count = "Its only instance is" if len(instances) == 1 else f"All {len(instances)} instances are"
    if last.is_absent and last.host.pk not in agents:
        why, remedy = f"the agent of {last.host} is revoked.", "Join that host again, or start the service on another."
        shared_cause = absence(last.host, None)
    elif last.is_absent:
        why, remedy = f"{last.host} is not reporting.", f"Bring back {last.host}, or start the service on another host."
        shared_cause = absence(last.host, agents[last.host.pk])
    else:
        why, remedy = _summary(last.critical[0]), "Mend an instance, or start another."
        shared_cause = _ill_health(last.critical[0])
    shown = instances[:MOST_INSTANCES_SHOWN]
    return Observation(
        Kind.SERVICE_DOWN,
        _common_place([instance.host for instance in instances]),
        name,
        cause=f"Nothing serves {quoted(name)}. {count} critical: {why}",
        remedy=remedy,
        shared_cause=shared_cause,
        evidence=facts({f"{each.row.service_id} on {each.host}": _summary(each.critical[0]) for each in shown}),
    )


def _common_place(hosts: list[Host]) -> Place:
    """No host, even with one instance: that is part of a finding's identity, and instances come and go."""
    first = hosts[0].place
    return Place(
        environment=first.environment if all(host.environment.name == first.environment for host in hosts) else "",
        labels={key: value for key, value in first.labels.items() if all(h.labels.get(key) == value for h in hosts)},
        spans=sorted({host.name for host in hosts}),
    )
