"""What is wrong on external nodes. They have no agent, so they are never silent, and their services never orphans."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from django.db.models import Exists, OuterRef, Q
from django.urls import reverse

from apps.core.actor import Role
from apps.core.pages.cells import Button, page_button
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Cause, Deliberate, Observation, facts
from apps.services.external.models import ExternalCheck, ExternalNode, ExternalService
from apps.services.external.takeover import left_behind
from apps.services.models import Service
from trimtab_agent.shared.services import is_maintenance
from trimtab_agent.shared.text import quoted

_REMEDY = (
    "Trimtab runs no check on an external node, so this lasts until the check is registered again. "
    "Look at what runs it, such as consul-esm. If nothing does, register it with the Status passing, or deregister it."
)

_critical = ExternalCheck.objects.filter(status="critical").defer("definition")
_listed = ExternalService.objects.filter(node__host=None)
_is_critical = Exists(_critical.filter(Q(service=OuterRef("pk")) | Q(service=None), node=OuterRef("node")))


@dataclass(frozen=True)
class CriticalInstance:
    row: ExternalService
    check: ExternalCheck  # the first of its node's, or else of its own

    def explained(self) -> tuple[str, str, Cause]:
        """Why it is critical, the remedy and the cause."""
        why = f"the check {quoted(self.check.check_id)} on the external node {self.row.node} was registered so."
        return why, _REMEDY, _cause_of(self.check)


def served(names: Collection[str]) -> set[str]:
    """Those for which discovery gives an external instance. That is no word on whether it works."""
    return set(_listed.filter(~_is_critical, name_key__in=names).order_by().values_list("name_key", flat=True))


class ExternalHealth:
    def __init__(self) -> None:
        self._critical: dict[tuple[int, int | None], list[ExternalCheck]] = defaultdict(list)
        for check in _critical.select_related("node", "service"):
            self._critical[check.node_id, check.service_id].append(check)

    def critical_instances(self) -> dict[str, list[CriticalInstance]]:
        """By name, without those in maintenance."""
        by_name = defaultdict(list)
        for row in _listed.filter(_is_critical).select_related("node").order_by("pk") if self._critical else ():
            if checks := self._outside_maintenance(row.node_id, row.pk):
                by_name[row.name_key].append(CriticalInstance(row, checks[0]))
        return by_name

    def observations(self) -> Iterator[Observation]:
        for (node, service), checks in self._critical.items():
            if self._outside_maintenance(node, service):
                # As on a host: a service's checks are one finding, and the node's own are one each.
                yield from map(_failing, [checks] if service else [[check] for check in checks])
        lacking = {
            (row.node.host_id, row.name_key): row for row in left_behind.select_related("node__host__environment")
        }
        yield from map(_left_behind, lacking.values())

    def _outside_maintenance(self, node: int, service: int | None) -> list[ExternalCheck]:
        checks = self._critical.get((node, None), []) + (self._critical.get((node, service), []) if service else [])
        return [] if any(is_maintenance(check.check_id) for check in checks) else checks


def _cause_of(check: ExternalCheck) -> Cause:
    if check.service:
        return Cause(f"health of {check.service.name_key}")
    return Cause(f"external node {check.node.name_key}", f"The external node {check.node} is critical")


def remove_button(node: ExternalNode) -> Button:
    question = f"Remove the external node {node}? Whatever registered it can do so again."
    if node.host_id:
        question = f"Forget the services that {node} had as an external node?"
    url = reverse("api:external-node-detail", args=[node.name])
    return Button("Remove", url, Role.OPERATOR, question, "delete").about(node.pk)


def _failing(checks: list[ExternalCheck]) -> Observation:
    first, service, node = checks[0], checks[0].service, checks[0].node
    return Observation(
        Kind.CHECK_FAILING,
        node.place,
        service.service_id if service else first.check_id,
        cause=f"Registered as critical on this external node: {', '.join(quoted(each.check_id) for each in checks)}.",
        remedy=_REMEDY,
        shared_cause=_cause_of(first),
        actions=[page_button("Open node", node.get_absolute_url())],
        evidence=facts({check.check_id: check.output or "no output" for check in checks}),
        service=service.name_key if service else "",
    )


def _left_behind(row: ExternalService) -> Observation:
    node, host = row.node, row.node.host
    assert host
    return Observation(
        Kind.SERVICE_STRANDED,
        host.place,
        row.name,
        cause=f"{quoted(row.name)} has left the catalog: the external node {node} had it, and the agent that took its "
        "place does not.",
        remedy="Register it with that agent, or give it a service file. If it is gone for good, remove the node.",
        shared_cause=Cause(f"left behind on {host.name}", f"The new agent of {host} lacks services"),
        actions=[page_button("Open node", node.get_absolute_url()), remove_button(node)],
        evidence=facts({"ID": row.service_id, "Address": row.endpoint, "Tags": ", ".join(row.service().tags)}),
        service=row.name,
    )


def how_it_ended(finding: Finding) -> str | None:
    """None if no external node has a part in it. Nothing that is merely registered reads as a cure."""
    if finding.kind == Kind.SERVICE_STRANDED:
        reported = Service.objects.in_fleet().filter(host__name=finding.host, name_key=finding.subject.lower())
        return "" if reported.exists() else Deliberate("It was removed, and the agent never had it.")
    if finding.kind == Kind.SERVICE_DOWN:
        if served([finding.subject.lower()]):
            return Deliberate("Discovery gives an instance on an external node now. Trimtab does not check that.")
        is_listed = _listed.filter(name_key=finding.subject.lower()).exists()
        return Deliberate("It is in maintenance.") if is_listed else None
    if (node := ExternalNode.objects.listed().filter(name_key=finding.host.lower()).first()) is None:
        return None
    failing = [row["field"] for row in finding.evidence.get("rows", ())]
    statuses = list(node.checks.filter(check_id__in=failing).values_list("status", flat=True))
    if len(statuses) < len(failing):
        return Deliberate("It was deregistered while it was critical.")
    if "critical" in statuses:
        return Deliberate("It is in maintenance.")
    return Deliberate("It was registered again, and not as critical. Trimtab does not check it.")
