"""Tells a finding that was cured from one that only went away, or that a poll could not judge."""

from collections.abc import Sequence
from functools import cached_property

from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Deliberate, Observation
from apps.openstack.models import Cloud
from trimtab_agent.watch.openstack.blame import ended
from trimtab_agent.watch.openstack.diagnosis import Diagnosis
from trimtab_agent.watch.openstack.known import Known
from trimtab_agent.watch.text import shown

_VERDICTS = (Kind.HYPERVISOR_SIDELINED, Kind.HYPERVISOR_DEGRADED, Kind.HYPERVISOR_BROKEN)
_DISABLED = Deliberate("Its compute service was disabled.")


class Endings:
    """Asked about the open findings that are not among those `seen` now."""

    def __init__(self, cloud: Cloud, known: Known, diagnosis: Diagnosis, seen: Sequence[Observation]) -> None:
        self._cloud, self._known, self._diagnosis = cloud, known, diagnosis
        self._seen = {(each.kind.value, _last_part(each.subject)): each for each in seen}

    def is_undecided(self, finding: Finding) -> bool:
        if finding.kind == Kind.SOURCE_UNOBSERVED or self._successor(finding):
            return False
        if finding.kind in _VERDICTS and (host := self._nova_host(finding)):
            is_unread = self._diagnosis.verdicts[host].status == "unknown" and not self._known.hypervisors[host].is_pool
            return is_unread or self._diagnosis.undecided(finding.kind)
        return self._diagnosis.undecided(finding.kind)

    def how_it_ended(self, finding: Finding) -> str:
        """Empty for a cure."""
        if successor := self._successor(finding):
            return Deliberate(f"It goes on as a finding of {successor.place.host or 'the cloud'}.")
        if finding.kind in (Kind.IMAGE_FAILING, Kind.HYPERVISOR_OUTAGE):
            return self._of_builds(finding)
        if not (finding.host or "/" in finding.subject):
            return ""
        if not (host := self._nova_host(finding)):
            return Deliberate(f"It is no longer a hypervisor of the cloud {self._cloud}.")
        hypervisor, verdict = self._known.hypervisors[host], self._diagnosis.verdicts[host]
        if finding.kind == Kind.AGENT_SILENT:
            return "" if hypervisor.state == "up" else _DISABLED
        if finding.kind not in _VERDICTS or verdict.status == "clear":
            return ""
        if not hypervisor.enabled:
            return _DISABLED
        if hypervisor.state == "down":
            return Deliberate("Its compute service is down, which is a finding of its own.")
        return Deliberate(f"Later builds have changed the verdict to {verdict.status}.")

    def _of_builds(self, finding: Finding) -> str:
        image = _last_part(finding.subject) if finding.kind == Kind.IMAGE_FAILING else None
        builds = [
            build
            for build in self._known.builds.values()
            if build.attempts and build.attempts[-1].outcome != "running" and image in (None, shown(build.image))
        ]
        if builds and max(builds, key=ended).succeeded:
            return ""
        return Deliberate("Recent builds no longer point to it, but none was seen to succeed.")

    def _successor(self, finding: Finding) -> Observation | None:
        """The same thing under another host, as after an alias was set."""
        return self._seen.get((finding.kind, _last_part(finding.subject)))

    def _nova_host(self, finding: Finding) -> str | None:
        """Its key in what is known."""
        if finding.host:
            joined = self._cloud.hosts.filter(agent__host__name=finding.host, agent__revoked_at=None)
            return self._keys.get(joined.values_list("name", flat=True).first() or "")
        name = finding.subject.partition("/")[2]
        return self._keys.get(name) or self._keys.get(name.rpartition("/")[0])

    @cached_property
    def _keys(self) -> dict[str, str]:
        return {shown(host): host for host in self._known.hypervisors}


def _last_part(subject: str) -> str:
    """Without what `observations` puts before a subject that has no host."""
    return subject.rpartition("/")[2]
