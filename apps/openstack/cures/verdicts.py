"""What Nova's weigher is told: which hosts to avoid, and when to try one of them again."""

from dataclasses import dataclass, field

from django.conf import settings

from apps.core import clocks, sight
from apps.openstack.models import Cloud, ComputeHost

FIRST_REST, LONGEST_REST = 60, 1800  # seconds
_PENALTIES = {ComputeHost.Verdict.BROKEN: 1.0, ComputeHost.Verdict.DEGRADED: 0.5}
_SUSPECT = 0.25


@dataclass(frozen=True)
class Shunned:
    name: str
    penalty: float
    due_for_trial: bool


@dataclass(frozen=True)
class Verdicts:
    problem: str = ""
    valid_for: float = 0
    hosts: list[Shunned] = field(default_factory=list)


def of(cloud: Cloud) -> Verdicts:
    if blind := sight.why_blind():
        return Verdicts(blind)
    now = clocks.uptime()
    valid_for = 0 if cloud.judged is None else cloud.judged + 30 + 3 * max(10, settings.HEARTBEAT_SECONDS) - now
    if valid_for <= 0 or cloud.has_moved:
        return Verdicts(f"Trimtab has not read this cloud's builds lately. {cloud.gap}".strip())
    marked = cloud.hosts.filter(failed_builds__gt=0)
    return Verdicts(valid_for=valid_for, hosts=[each for host in marked if (each := _shunned(host, now))])


def _shunned(host: ComputeHost, now: float) -> Shunned | None:
    """A shunned host gets no builds, and so could never show that it was repaired. After a rest it is tried again.

    Failures with no clear cause count from the second. An empty host attracts every build, so its owner's next one
    must go elsewhere, which also shows whose fault they were.
    """
    unexcused = sum(each["blame"] in ("host", "unclear") for each in host.failures)
    penalty = _PENALTIES.get(ComputeHost.Verdict(host.verdict), _SUSPECT if unexcused > 1 else 0)
    if not penalty:
        return None
    rest = min(LONGEST_REST, FIRST_REST * 2 ** max(0, unexcused - 1))
    return Shunned(host.name, penalty, now - (host.failed or 0) >= rest and not host.on_trial)
