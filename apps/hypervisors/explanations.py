"""The scheduler's answers, in sentences."""

from datetime import UTC, datetime

from apps.hypervisors.dates import expected
from apps.hypervisors.scheduler.decision import Caution, HostAnswer, Rejection, Rule
from apps.hypervisors.scheduler.dispatch import Build, Refuse, Step
from apps.hypervisors.scheduler.inputs import Job

NO_HYPERVISOR = "No host is a hypervisor. Join one whose agent runs with --libvirt."
RULES = {
    Rule.LIVENESS: "not reporting",
    Rule.MAINTENANCE: "in maintenance",
    Rule.ENVIRONMENT: "in another environment",
    Rule.LABELS: "missing the label",
    Rule.NETWORK: "missing the network",
    Rule.AFFINITY: "away from the affinity group",
    Rule.ANTI_AFFINITY: "host to a member of the anti-affinity group",
    Rule.WIDTH: "too narrow",
    Rule.VCPUS: "short of vCPUs",
    Rule.MEMORY: "short of memory",
    Rule.DISK: "short of disk",
    Rule.EJECTED: "broken",
    Rule.TRIED: "already tried",
}
CAUTIONS = {
    Caution.HELD: "being tested",
    Caution.AT_BUILD_CAP: "at its cap of builds",
    Caution.PAIR_MARK: "failed this image lately",
    Caution.UNPROVEN: "not known to boot this image",
}
_UNITS = {Rule.WIDTH: " vCPUs", Rule.VCPUS: "", Rule.MEMORY: " MiB", Rule.DISK: " GiB"}


def amount(rule: Rule, value: int | str) -> str:
    return f"{value:,}{_UNITS[rule]}" if rule in _UNITS else str(value)


def utc(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def reason(step: Step, job: Job) -> str:
    """It names no host but those that the instance was tried on, since a tenant reads it."""
    if isinstance(step, Build):
        return f"It would go to {step.host}, the best of {step.decision.eligible} that fit."
    sentences = [step.reason]
    if isinstance(step, Refuse) and step.decision:
        rejected = "; ".join(map(_rejection, step.decision.rejected))
        sentences = [f"No host fits: {rejected}." if rejected else NO_HYPERVISOR]
    if isinstance(step, Refuse) and step.retry_at:
        sentences.append(f"Try again after {utc(expected(step.retry_at).timestamp())}.")
    if job.failures:
        sentences.append(f"The build on {job.failures[-1].host} failed: {job.failures[-1].reason}")
    return " ".join(sentences)


def _rejection(rejection: Rejection) -> str:
    rule, counted = rejection.rule, f"{rejection.count} {RULES[rejection.rule]}"
    if rule in _UNITS:
        most, best = next(iter(rejection.available.values())), "widest has" if rule == Rule.WIDTH else "most free is"
        return f"{counted} (needs {amount(rule, rejection.needed)}, and the {best} {amount(rule, most)})"
    return f"{counted} (needs {rejection.needed})" if rule in (Rule.ENVIRONMENT, Rule.LABELS, Rule.NETWORK) else counted


def answer(why_not: HostAnswer) -> str:
    host, mine, winner = why_not.host, why_not.candidate, why_not.winner
    if mine is None or winner is None:
        failed = (
            f"{RULES[each.rule]} (needed: {amount(each.rule, each.needed)}; found: {amount(each.rule, each.available)})"
            for each in why_not.objections
        )
        return f"{host} is {' and '.join(failed)}."
    if why_not.rank == 1:
        return f"{host} fits, and ranks first."
    if cautions := [CAUTIONS[each] for each in mine.cautions if each not in winner.cautions]:
        return f"{host} fits, but ranks {why_not.rank}: {', '.join(cautions)}."
    return f"{host} fits, but ranks {why_not.rank}: it scores {mine.total:.2f}, and {winner.host} {winner.total:.2f}."
