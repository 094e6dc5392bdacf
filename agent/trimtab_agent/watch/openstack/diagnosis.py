"""From what is known of a cloud to verdicts and findings. It is pure, and the command and the server share it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import get_args

from trimtab_agent.shared import looks
from trimtab_agent.watch.openstack.blame import RECENT, Blame, assign, ended
from trimtab_agent.watch.openstack.findings import Advisor, Finding, Kind, some
from trimtab_agent.watch.openstack.known import Gap, Hypervisor, Known, Part
from trimtab_agent.watch.openstack.verdicts import Capacity, Verdict, in_service, judge
from trimtab_agent.watch.text import shown

NEVER_SEEN = "Nova's API shows neither the builds of archived servers nor a restart that cleared a host's counter."

# With this many builds on record for each host, a host that got none has been passed over.
_PASSED_OVER = 5
_RETRYING = Gap("history", "A build has failed on one host, and is being tried on another.", pending=True)
_RESTS_ON: dict[str, set[Part]] = {
    "hypervisor": {"builds"},
    "image": {"builds"},
    "agent": set(),
    "instance": {"servers"},
    "allocation": {"capacity", "allocations"},
}


@dataclass(frozen=True)
class Diagnosis:
    verdicts: dict[str, Verdict]  # by host
    findings: list[Finding]  # causes before their effects
    gaps: list[Gap]
    capacity: Capacity  # of the hosts that are up and enabled
    sidelined: Capacity  # the part of it that Nova shuns unfairly
    failing: Capacity  # and fairly

    @property
    def coverage(self) -> looks.Coverage:
        if any(gap.part == "hosts" for gap in self.gaps):
            return looks.UNOBSERVED
        return looks.PARTIAL if self.gaps else looks.OBSERVED

    @property
    def why(self) -> str:
        """All that was not seen, in sentences."""
        return " ".join(dict.fromkeys(gap.why for gap in self.gaps))

    def undecided(self, kind: str) -> bool:
        """Whether something stood in the way of seeing findings of this kind, so that none may be called cured."""
        parts = {"hosts", "cells", *_RESTS_ON.get(kind.partition(".")[0], ())}
        return any(gap.part in parts and not gap.pending for gap in self.gaps)


def diagnose(known: Known, cloud: str = "", test_boots: Collection[str] = ()) -> Diagnosis:
    """`cloud` goes into the commands as --os-cloud. A failure of one of the servers in `test_boots` is its host's."""
    blame = assign(known.builds.values(), test_boots)
    verdicts = judge(known, blame)
    serving = {host: each for host, each in known.hypervisors.items() if in_service(each)}
    shunned = [verdicts[host] for host in serving if verdicts[host].counter]
    open_cases = [each for each in shunned if each.status == "unknown"]
    shunned = [each for each in shunned if each.status != "unknown"]
    advisor = Advisor(cloud)
    findings = [*_of_builds(known, blame, shunned, advisor), *_of_states(known, advisor)]
    gaps = [*known.gaps, *([_RETRYING] if open_cases else [])]
    gaps += [*_passed_over(known, [verdicts[host] for host in serving]), *_pools(serving.values())]
    return Diagnosis(
        verdicts,
        sorted(findings, key=lambda each: (get_args(Kind).index(each.kind), each.host, each.subject)),
        gaps,
        capacity=Capacity.of(serving.values()),
        sidelined=Capacity.of([serving[each.host] for each in shunned if not each.fair]),
        failing=Capacity.of([serving[each.host] for each in shunned if each.fair]),
    )


def _of_builds(known: Known, blame: Blame, shunned: list[Verdict], advisor: Advisor) -> Iterator[Finding]:
    victims: dict[str, set[str]] = defaultdict(set)
    for verdict in shunned:
        if verdict.fair:
            yield advisor.failing_host(verdict)
            continue
        yield advisor.sidelined(verdict, _shared_cause(verdict, blame))
        for failure in verdict.failures:
            if failure.culprit == "image":
                victims[failure.build.image].add(verdict.host)
    for image in blame.images.values():
        if image.id in victims or known.now - ended(image.builds[-1]) < RECENT:
            yield advisor.failing_image(image, sorted(victims[image.id]))
    if blame.outage:
        yield advisor.outage(blame.outage)


def _shared_cause(verdict: Verdict, blame: Blame) -> str:
    """The first failure is the one that sidelined the host. Its image stays the cause after it has been repaired."""
    build, culprit = verdict.failures[0].build, verdict.failures[0].culprit
    if any(build.image == image.id for image in blame.outage):
        return "outage"
    if build.image and culprit != "delete":
        return f"image:{shown(build.image)}"
    return f"project:{shown(build.project)}"


def _of_states(known: Known, advisor: Advisor) -> Iterator[Finding]:
    down = {host: each for host, each in known.hypervisors.items() if each.state == "down"}
    yield from (advisor.down_service(each) for each in down.values() if each.enabled)
    yield from (advisor.stuck(server, server.host in down) for server in known.stuck)
    for mismatch in known.mismatches.values():
        if mismatch.confirmed:
            yield advisor.leaked(mismatch) if mismatch.state == "leaked" else advisor.missing(mismatch)


def _passed_over(known: Known, serving: list[Verdict]) -> Iterator[Gap]:
    untried = sorted(shown(each.host) for each in serving if each.status == "untried")
    if untried and known.builds_read >= _PASSED_OVER * len(serving):
        yield Gap(
            "history",
            f"Other hosts get builds, but Nova has none on record for {some(untried, most=5)}. It may shun them for "
            "failures of servers that have been archived. One successful build on each would settle that.",
        )


def _pools(serving: Iterable[Hypervisor]) -> Iterator[Gap]:
    if pools := sorted(shown(each.host) for each in serving if each.is_pool):
        yield Gap(
            "history", f"Nova does not say on which of the nodes of {some(pools)} a build failed, so it may shun some."
        )
