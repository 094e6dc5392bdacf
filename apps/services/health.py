"""Finds the checks that stay critical, and the services with no instance left."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from django.db.models import Exists, Max, Min, OuterRef

from apps.agents.liveness import Liveness
from apps.agents.models import Agent, Host
from apps.agents.observations import absence
from apps.core import clocks
from apps.core.batches import batches
from apps.core.changes import snapshot, writing
from apps.findings.actions import changes_in, store_changes
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Cause, Observation, Place, facts
from apps.services.endings import Endings, dropped_in_maintenance, instance_faults
from apps.services.external import health as external
from apps.services.models import CatalogCheck, CatalogService, Removal
from apps.services.reconcile import SILENT_OUTPUT
from trimtab_agent.shared.services import LIVENESS_CHECK, WITHDRAWN, is_maintenance
from trimtab_agent.shared.text import quoted

SCOPE = "health"
PATIENCE = 1.0
# A new check is critical until its first result. This keeps each registration from being a finding.
FIRST_PATIENCE = 3.0
MOST_INSTANCES_SHOWN = 20
REMOVALS_AT_ONCE = 500
_Checks = dict[tuple[int, int | None], list[CatalogCheck]]

_critical = CatalogCheck.objects.filter(status="critical")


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


def report_health() -> None:
    with snapshot():
        kept, unsettled = dropped_in_maintenance.select_related("host__environment"), _hosts_no_longer_silent()
        removals = list(Removal.objects.exclude(pk__in=kept.values("pk")).values_list("pk", flat=True))
        seen = [each for each in (*_observe(), *map(_dropped, kept)) if unsettled.isdisjoint(each.place.spans)]
        changes = changes_in(
            SCOPE, seen, Endings().how_it_ended, undecided=lambda finding: not unsettled.isdisjoint(finding.spans)
        )
    store_changes(changes)
    for keys in batches([] if unsettled else removals, REMOVALS_AT_ONCE):
        with writing():
            Removal.objects.filter(pk__in=keys).delete()


def _hosts_no_longer_silent() -> set[str]:
    """The catalog still has them as silent. Until it follows, a service that is down would be given a wrong cause."""
    silent = Agent.objects.own().filter(host=OuterRef("node"), liveness=Liveness.SILENT)
    behind = _critical.filter(~Exists(silent), check_id=LIVENESS_CHECK, output=SILENT_OUTPUT)
    return set(behind.values_list("node__host__name", flat=True))


def _observe() -> list[Observation]:
    critical: _Checks = defaultdict(list)
    for check in _critical.select_related("service", "node__host__environment"):
        critical[check.node_id, check.service_id].append(check)
    outside = external.ExternalHealth()
    seen, critical_outside = list(outside.observations()), outside.critical_instances()
    if not critical and not critical_outside:
        return seen
    patience, causes = _Patience(), _Causes()
    seen += _failing_checks(critical, patience, causes)
    return [*seen, *_services_down(critical, critical_outside, patience, causes)]


class _Patience:
    """Puts off the opening of a finding. One that is open gets none, or it would resolve with its check critical."""

    def __init__(self) -> None:
        self._now = clocks.listened()
        self._open = set(Finding.objects.open().filter(scope=SCOPE).values_list("host", "subject"))

    def is_over(self, check: CatalogCheck, host: str, subject: str) -> bool:
        if check.check_id == LIVENESS_CHECK or (host, subject) in self._open:
            return True
        if check.awaited:  # the agent says so itself if it cannot get to it
            return False
        patience = FIRST_PATIENCE if _is_new(check) else PATIENCE
        return check.status_began is None or self._now - check.status_began >= patience


class _Causes:
    """A service's instances fail for one cause, and so do all the services behind one port of a host."""

    @cached_property
    def _first_names(self) -> dict[tuple[int, str], str]:
        """Counts the checks that pass too, so that the cause is the same whichever fails first."""
        nodes = _critical.exclude(endpoint="").values("node")
        checks = CatalogCheck.objects.filter(node__in=nodes).exclude(endpoint="").exclude(service=None)
        names = checks.values("node", "endpoint").annotate(first=Min("service__name_key"))
        shared = names.filter(first__lt=Max("service__name_key"))
        return {(node, endpoint): first for node, endpoint, first in shared.values_list("node", "endpoint", "first")}

    def of(self, check: CatalogCheck) -> Cause:
        if not check.service:
            return Cause(f"host check {check.check_id}", f"The host check {quoted(check.check_id)} is critical")
        if first := self._first_names.get((check.node_id, check.endpoint)):
            # By a name and not the host, so that the same fault on a thousand hosts is still one cause.
            return Cause(f"health of {first}", f"The services behind {check.endpoint} are failing")
        return Cause(f"health of {check.service.name_key}")


def _order_of(check: CatalogCheck) -> tuple[float, datetime]:
    return check.status_began or 0, check.status_since


def _is_new(check: CatalogCheck) -> bool:
    return check.create_index == check.modify_index


def _in_maintenance(checks: list[CatalogCheck]) -> bool:
    return any(is_maintenance(check.check_id) for check in checks)


def _failing_checks(critical: _Checks, patience: _Patience, causes: _Causes) -> Iterator[Observation]:
    for (node_id, _), checks in critical.items():
        if _in_maintenance(checks + critical.get((node_id, None), [])):
            continue
        host, own = checks[0].node.host.name, [check for check in checks if check.check_id != LIVENESS_CHECK]
        if failing := [check for check in own if patience.is_over(check, host, _subject(check))]:
            failing.sort(key=lambda check: check.check_id)
            # A service's checks are one finding, under its ID. A host's own checks are one each.
            for each in [failing] if failing[0].service else [[check] for check in failing]:
                yield _failing(each, causes)


def _subject(check: CatalogCheck) -> str:
    return check.service.service_id if check.service else check.check_id


def _failing(checks: list[CatalogCheck], causes: _Causes) -> Observation:
    first, service, host = checks[0], checks[0].service, checks[0].node.host
    names = ", ".join(quoted(check.check_id) for check in checks)
    what = f"The checks {names} are" if len(checks) > 1 else f"The check {names} is"
    cure = (
        "Look at the service: it updates this check itself" if first.type == "ttl" else "Look at what the check probes"
    )
    planned = f"For planned work, put {'the service' if service else 'the host'} in maintenance."
    return Observation(
        Kind.CHECK_FAILING,
        host.place,
        _subject(first),
        cause=f"{what} critical: {_summary(first)}",
        remedy=f"{cure}. {WITHDRAWN if service and service.withdrawn else planned}",
        shared_cause=causes.of(first),
        evidence=facts({check.check_id: check.output or "no output" for check in checks}),
        service=service.name_key if service else "",
    )


def _dropped(removal: Removal) -> Observation:
    return Observation(
        Kind.CHECK_FAILING,
        removal.host.place,
        removal.service_id,
        cause="The agent removed it during maintenance while it was critical, perhaps by "
        "DeregisterCriticalServiceAfter.",
        remedy="Register it again before the maintenance ends, or an alert goes out then.",
        shared_cause=Cause(f"health of {removal.name_key}"),
        service=removal.name_key,
    )


def _summary(check: CatalogCheck) -> str:
    line = check.output.strip().partition("\n")[0]
    if not line:
        return "it has had no result yet." if _is_new(check) else "it gave no output."
    return line[:200] + ("…" if len(line) > 200 else "")


def _services_down(
    critical: _Checks, outside: dict[str, list[external.CriticalInstance]], patience: _Patience, causes: _Causes
) -> Iterator[Observation]:
    """An instance on an external node counts as discovery has it: it serves unless it was registered as critical."""
    struck = {checks[0].service.name_key for checks in critical.values() if checks[0].service} | outside.keys()
    on_critical_hosts = CatalogService.objects.filter(node__in=_critical.filter(service=None).values("node"))
    struck.update(on_critical_hosts.values_list("name_key", flat=True).distinct())
    served = instance_faults.filter(name_key__in=struck, own_fault=False, host_fault=False)
    unserved = struck - set(served.values_list("name_key", flat=True).distinct()) - external.served(struck)
    down = CatalogService.objects.filter(name_key__in=unserved)
    by_name: dict[str, list[_Instance]] = defaultdict(list)
    for row in down.select_related("node__host__environment"):
        of_instance = critical.get((row.node_id, None), []) + critical.get((row.node_id, row.pk), [])
        if not _in_maintenance(of_instance):
            by_name[row.name_key].append(_Instance(row, sorted(of_instance, key=lambda check: check.pk)))
    absent_hosts = {node for (node, _), each in critical.items() if any(c.check_id == LIVENESS_CHECK for c in each)}
    agents = {agent.host_id: agent for agent in Agent.objects.own().filter(host__in=absent_hosts)}
    for key in sorted(by_name.keys() | (outside.keys() & unserved)):
        instances, others = by_name[key], outside.get(key, [])
        instances.sort(key=lambda each: (each.host.name, each.row.service_id))
        name = instances[0].row.service().name if instances else others[0].row.name
        # One instance that has stayed critical is enough, so that adding a fresh, failing one resolves nothing.
        if others or any(patience.is_over(check, "", name) for instance in instances for check in instance.critical):
            yield _down(name, instances, others, agents, causes)


def _down(
    name: str,
    instances: list[_Instance],
    others: list[external.CriticalInstance],
    agents: dict[int, Agent],
    causes: _Causes,
) -> Observation:
    why, remedy, shared_cause = _last_to_fall(instances, agents, causes) if instances else others[0].explained()
    places = [each.host.place for each in instances] + [each.row.node.place for each in others]
    count = "Its only instance is" if len(places) == 1 else f"All {len(places)} instances are"
    shown = [(f"{each.row.service_id} on {each.host}", _summary(each.critical[0])) for each in instances]
    shown += [(str(each.row), "registered as critical") for each in others]
    return Observation(
        Kind.SERVICE_DOWN,
        _common_place(places),
        name,
        cause=f"Nothing serves {quoted(name)}. {count} critical: {why}",
        remedy=remedy,
        shared_cause=shared_cause,
        evidence=facts(dict(shown[:MOST_INSTANCES_SHOWN])),
        service=name,
    )


def _last_to_fall(instances: list[_Instance], agents: dict[int, Agent], causes: _Causes) -> tuple[str, str, Cause]:
    """Why it fell, the remedy and the cause. It is what took the service down, so the finding goes with that."""
    last = max(instances, key=lambda each: max(_order_of(check) for check in each.critical))
    if not last.is_absent:
        return _summary(last.critical[0]), "Mend an instance, or start another.", causes.of(last.critical[0])
    if last.host.pk not in agents:
        why, remedy = f"the agent of {last.host} is revoked.", "Join that host again, or start the service on another."
    else:
        why, remedy = f"{last.host} is not reporting.", f"Bring back {last.host}, or start the service on another host."
    return why, remedy, absence(last.host, agents.get(last.host.pk))


def _common_place(places: list[Place]) -> Place:
    """No host, even with one instance: that is part of a finding's identity, and instances come and go."""
    first = places[0]
    return Place(
        environment=first.environment if all(each.environment == first.environment for each in places) else "",
        labels={key: value for key, value in first.labels.items() if all(p.labels.get(key) == value for p in places)},
        spans=sorted({each.host for each in places}),
    )
