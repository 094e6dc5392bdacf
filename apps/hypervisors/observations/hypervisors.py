from collections.abc import Sequence
from dataclasses import replace

from django.urls import reverse

from apps.agents.observations import absence, maintenance_button, retire_button
from apps.core.actor import Role
from apps.core.pages.cells import Button, page_button
from apps.findings.kinds import Kind
from apps.findings.observations import Cause, Observation, Place, facts
from apps.hypervisors import buttons
from apps.hypervisors.explanations import utc
from apps.hypervisors.models import Hypervisor, Image
from apps.hypervisors.scheduler.evidence.assessment import Health

_EVIDENCE_SHOWN = 8
_INSTANCES_NAMED, _INSTANCES_SHOWN = 5, 50


def _about(
    hypervisor: Hypervisor,
    kind: Kind,
    cause: str,
    remedy: str,
    offered: Sequence[Button] = (),
    events: Sequence[tuple[float, str]] = (),
) -> Observation:
    rows = [{"field": utc(at), "values": [text]} for at, text in events[-_EVIDENCE_SHOWN:]]
    details = [page_button("Open hypervisor", hypervisor.get_absolute_url())] if hypervisor.admitted else []
    return Observation(
        kind,
        hypervisor.host.place,
        hypervisor.name,
        cause,
        remedy,
        Cause(f"hypervisor {hypervisor.pk}"),
        [*offered, *details],
        {"sides": [], "rows": rows},
    )


def _out_of_sight(hypervisor: Hypervisor, cause: str, remedy: str, offered: Sequence[Button]) -> Observation:
    """Names the instances that nobody can see now, since their owners will ask."""
    instances = hypervisor.instances.kept().select_related("tenant").order_by("tenant__name", "name")
    shown = list(instances[:_INSTANCES_SHOWN])
    if count := instances.count():
        more = f" and {count - _INSTANCES_NAMED} more" if count > _INSTANCES_NAMED else ""
        cause += f" The state of its instances is unknown: {', '.join(map(str, shown[:_INSTANCES_NAMED]))}{more}."
    evidence = facts({str(each): f"Should be {each.goal}" for each in shown})
    return replace(_about(hypervisor, Kind.HYPERVISOR_BROKEN, cause, remedy, offered), evidence=evidence)


def silent(hypervisor: Hypervisor) -> Observation:
    """It shares the cause of `agent.silent`, so that the two are one alert."""
    cause = f"The hypervisor {hypervisor.label} is silent."
    remedy = "Bring the host or its agent back. Its instances are never moved: if it is gone for good, retire it."
    observed = _out_of_sight(hypervisor, cause, remedy, [])
    return replace(observed, shared_cause=absence(hypervisor.host, hypervisor.agent))


def not_admitted(hypervisor: Hypervisor) -> Observation:
    cause = f"The agent on {hypervisor.label} runs with --libvirt, but is not allowed to be a hypervisor."
    remedy = "Allow it, if this host may hold tenants' guests and see their data. If not, drop --libvirt there."
    return _about(hypervisor, Kind.HYPERVISOR_DEGRADED, cause, remedy, [buttons.admit(hypervisor)])


def revoked(hypervisor: Hypervisor) -> Observation:
    cause = f"Nothing reports on the guests of {hypervisor.label}: {hypervisor.agent.revoked_why}."
    remedy = "Join it again with --libvirt, on a token that allows a hypervisor. If it is gone for good, retire it."
    return _out_of_sight(hypervisor, cause, remedy, [retire_button(hypervisor.host)])


def not_reporting(hypervisor: Hypervisor) -> Observation:
    cause = f"The agent on {hypervisor.label} sends heartbeats, but no longer reports on its guests."
    status = "trimtab-agent status"
    remedy = (
        "Start it with --libvirt. If the host is no longer meant to be a hypervisor, remove it as one. "
        f"If it has --libvirt already, this gives the reason there: {status}"
    )
    return replace(_out_of_sight(hypervisor, cause, remedy, [buttons.remove(hypervisor)]), commands=[status])


def libvirt_away(hypervisor: Hypervisor) -> Observation:
    cause = f"{hypervisor.label} takes no builds, and its guests cannot be seen: {hypervisor.problem}"
    remedy = "Check libvirtd there, and the URI in --libvirt. Running guests are not affected by a restart of libvirtd."
    return _out_of_sight(hypervisor, cause, remedy, [maintenance_button(hypervisor.host)])


def pool_nearly_full(hypervisor: Hypervisor) -> Observation:
    cause = (
        f"The pool of {hypervisor.label} is over 95% full. When it fills, guests that write to their disks will pause."
    )
    remedy = f"Free space on the file system of {hypervisor.pool}, or delete instances there."
    return _about(hypervisor, Kind.HYPERVISOR_DEGRADED, cause, remedy, [maintenance_button(hypervisor.host)])


def convicted(hypervisor: Hypervisor, health: Health, error: str) -> Observation:
    effect = "It takes no builds" if health.ejected else "So many are broken that it stays as a last resort"
    cause = f"Canaries fail on {hypervisor.label} and pass elsewhere: {error} {effect}."
    remedy = "Mend that on the host. It is probed every few minutes and returns by itself; Probe now saves the wait."
    notes = [(note.date, note.text) for note in health.notes]
    return _about(hypervisor, Kind.HYPERVISOR_BROKEN, cause, remedy, buttons.for_evidence(hypervisor), notes)


def penalised(hypervisor: Hypervisor, health: Health, error: str) -> Observation:
    cause = f"Trimtab's own builds keep failing on {hypervisor.label}, so it ranks behind any others. {error}"
    remedy = "Mend that on the host. It is tested every few minutes and returns by itself; Probe now saves the wait."
    points = [(point.date, f"{point.tenant or point.image or 'Canary'}: {point.reason}") for point in health.points]
    return _about(hypervisor, Kind.HYPERVISOR_DEGRADED, cause, remedy, buttons.for_evidence(hypervisor), points)


def outage(hosts: Sequence[str], error: str) -> Observation:
    where = (
        f"{hosts[0]}, the only hypervisor" if len(hosts) == 1 else f"every hypervisor tried ({', '.join(hosts[:5])})"
    )
    shared = "Look for what they share: the image store, the way to it, or a recent change."
    look = f"Mend that on {hosts[0]}." if len(hosts) == 1 else shared
    return Observation(
        Kind.HYPERVISOR_OUTAGE,
        Place(spans=hosts),
        subject="all hypervisors",
        cause=f"Canaries fail on {where}, so new instances wait. The last error: {error}",
        remedy=f"{look} A canary is sent every few seconds, and any success ends this.",
        shared_cause=Cause("hypervisor outage"),
        actions=[page_button("Open hypervisors", reverse("hypervisors"))],
        evidence=facts({"Failed on": ", ".join(hosts)}),
    )


def quarantined(image: Image, failed_on: Sequence[str], error: str) -> Observation:
    tenant = str(image.tenant)
    return Observation(
        Kind.IMAGE_QUARANTINED,
        Place(),
        subject=str(image),
        cause=f"The image {image} has never booted, and keeps failing on hosts that work. The last error: {error}",
        remedy=f"Tell {tenant} to upload a good one. No host is blamed, and no other tenant is affected.",
        shared_cause=Cause(f"images of {tenant}"),
        actions=[Button("Lift quarantine", reverse("api:tenant-clear", args=[tenant]), Role.OPERATOR)],
        evidence=facts({"Failed on": ", ".join(failed_on)}),
    )
