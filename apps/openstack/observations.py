"""Puts the diagnosis's findings in the server's terms. Their words are the same as `check-openstack` prints."""

from collections.abc import Iterator, Mapping
from typing import Any

from apps.core.pages.cells import page_button
from apps.findings.kinds import Kind
from apps.findings.observations import Cause, Observation, Place, facts
from apps.openstack.cures import cells as cures
from apps.openstack.models import Cloud, ComputeHost
from trimtab_agent.shared import looks
from trimtab_agent.watch.openstack.findings import Finding

_MOST_LISTED = 30
_SETTLED_BY_A_BOOT = (Kind.HYPERVISOR_SIDELINED, Kind.HYPERVISOR_DEGRADED, Kind.HYPERVISOR_BROKEN)
_TITLES = {
    "down": "Compute services are down in {cloud}",
    "image": "Nova shuns hosts in {cloud} for the image {name}",
    "project": "Nova shuns hosts in {cloud} for builds of the project {name}",
    "outage": "Builds fail all over {cloud}",
    "scheduling": "Servers find no host in {cloud}",
    "allocations": "Allocations are {name} in {cloud}",
}


def described(cloud: Cloud, finding: Finding, row: ComputeHost | None, is_down: bool) -> Observation:
    """`row` is its compute host. All that follows from services being down has one cause, as when a rack fails."""
    host, subject = row and row.host, finding.subject
    if finding.kind == Kind.HYPERVISOR_OUTAGE:
        subject = cloud.name
    elif finding.host and not host:  # with no host to tell hypervisors apart, the subject must
        subject = "/".join([cloud.name, *dict.fromkeys([finding.host, subject])])
    cause = "down" if is_down else finding.shared_cause
    sort, _, name = cause.partition(":")
    test_boot = cures.buttons(cloud, row) if row and finding.kind in _SETTLED_BY_A_BOOT else []
    return Observation(
        Kind(finding.kind),
        host.place if host else Place(),
        subject,
        finding.cause.strip(),
        f"{finding.remedy}: {finding.command}",
        Cause(f"{cloud.scope} {cause}", _TITLES.get(sort, "").format(cloud=cloud, name=name)),
        [*test_boot, page_button("Open cloud", cloud.get_absolute_url())],
        facts({"Cloud": cloud.name, **dict(_rows(finding.evidence))}),
        [finding.command],
    )


def _rows(evidence: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in evidence.items():
        if name == "builds":
            for build in reversed(value):
                details = (f"{key}: {_text(item)}" for key, item in build.items() if item and key != "server")
                yield f"Server {build['server']}", "\n".join(details)
        elif value:
            yield name.replace("_", " ").capitalize(), _text(value)


def _text(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{amount} {name}" for name, amount in value.items()]
    if isinstance(value, list):
        more = len(value) - _MOST_LISTED
        return ", ".join(map(str, value[:_MOST_LISTED])) + (f" and {more:,} more" if more > 0 else "")
    return "yes" if value is True else str(value)


def unobserved(cloud: Cloud, coverage: str, why: str) -> Observation:
    extent = "cannot be read" if coverage == looks.UNOBSERVED else "can be read only in part"
    return Observation(
        Kind.SOURCE_UNOBSERVED,
        Place(),
        cloud.name,
        f"The OpenStack cloud {cloud} {extent}. {why}",
        "Check that this server reaches its APIs, and that its credential is valid and has the admin role. "
        "Until then, new faults there go unnoticed, and what was found before stays open.",
        Cause(f"{cloud.scope} coverage"),
        [page_button("Open cloud", cloud.get_absolute_url())],
    )
