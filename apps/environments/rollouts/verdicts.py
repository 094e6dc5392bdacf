"""Whether the hosts bear a rollout out. A script that waits for one acts on this."""

from dataclasses import dataclass
from enum import StrEnum

from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, Subquery, When
from django.db.models.functions import Coalesce

from apps.core import sight
from apps.core.changes import snapshot
from apps.environments.models import Leftover, Rollout, Run
from apps.environments.models.hosts import live_agent
from apps.environments.rollouts import checks, progress
from apps.environments.runs import orders
from trimtab_agent.shared import runs

LEFTOVERS_SHOWN = 100
State = Rollout.State


class Result(StrEnum):
    PROVEN = "proven"
    WAITING = "waiting"
    FAILED = "failed"
    UNPROVABLE = "unprovable"  # until a person acts, or a host comes


@dataclass(frozen=True)
class Verdict:
    verdict: Result
    reason: str
    cannot_tell: str
    leftovers: list[Leftover]
    leftover_count: int


@snapshot()
def verdict_on(rollout: Rollout) -> Verdict:
    (result, reason), blind, left = _judge(rollout), sight.why_blind(), _leftovers(rollout)
    if result == Result.PROVEN and (gone := checks.never_recovered(rollout)):
        reason = f"{reason} But {gone}"
    if blind and result in (Result.PROVEN, Result.UNPROVABLE):  # both rest on which hosts are alive now
        result, reason = Result.WAITING, f"Waiting until Trimtab can see again. By what it last knew: {reason}"
    return Verdict(result, reason, blind, list(left[:LEFTOVERS_SHOWN]), left.count())


def _judge(rollout: Rollout) -> tuple[Result, str]:
    if rollout.state == State.ROLLING:
        return Result.UNPROVABLE if rollout.stalled else Result.WAITING, rollout.reason
    if rollout.state != State.COMPLETE:
        return Result.FAILED, f"Its rollout is {rollout.get_state_display().lower()}. {rollout.reason}".strip()
    if not rollout.environment.rollouts.filter(pk__gt=rollout.pk).exists():
        return _by_last_runs(rollout)
    return (Result.UNPROVABLE, rollout.reason) if rollout.untried else (Result.PROVEN, "Its rollout is complete.")


def _by_last_runs(rollout: Rollout) -> tuple[Result, str]:
    """It may have completed long ago, or past a host that was excused."""
    twins = rollout.environment.rollouts.filter(revision=rollout.revision_id)
    hosts = orders.configs_in(rollout.environment).filter(managed=True)
    hosts = hosts.alias(ran=_of_real_run("rollout"), ended=_of_real_run("state"), ran_in=_of_real_run("environment"))
    on_it = Q(ran__in=[each.pk for each in twins if each.content == rollout.content])
    if failing := progress.host_names(hosts.filter(on_it, ended=runs.FAILED)):
        return Result.FAILED, f"It has gone to every host, but its last run failed on {failing}."
    if lost := progress.host_names(hosts.filter(ran__isnull=True, ended=runs.FAILED, ran_in=rollout.environment.name)):
        return Result.FAILED, f"Its rollout is complete, but the last run on {lost} failed before it got the revision."
    hosts = hosts.alias(is_well=Case(When(on_it & Q(Exists(live_agent("host"))), then=True), default=False))
    if proofs := hosts.filter(is_well=True).count():
        others = progress.host_names(hosts.filter(is_well=False))
        rest = f" There is no such word from {others}." if others else ""
        return Result.PROVEN, f"Its rollout is complete: it ran well on {proofs} host{'s' * (proofs > 1)}.{rest}"
    about_to_run = progress.ready_hosts(rollout.environment).filter(Q(last_run=None) | Q(run_order__gt=F("order_done")))
    if awaited := progress.host_names(about_to_run):
        return Result.WAITING, f"Waiting for the runs of {awaited}."
    if hosts.exists():
        return Result.UNPROVABLE, "No host can prove it: each is silent, paused, in noop or unable to run."
    return Result.UNPROVABLE, f"No host can prove it: no agent in {rollout.environment} runs with --configure."


def _of_real_run(field: str) -> Coalesce:
    """Of a host's last run that was no preview. Searching every host's history would be slow in a large fleet."""
    real = Run.objects.own().whole().filter(noop=False).values(field)
    return Coalesce(Subquery(real.filter(pk=OuterRef("last_run"))), Subquery(real.filter(host=OuterRef("pk"))[:1]))


def _leftovers(rollout: Rollout) -> QuerySet[Leftover]:
    """With those that were found by the rollouts that it replaced, since each is reported once."""
    earlier = rollout.environment.rollouts.filter(pk__lt=rollout.pk, untried=False).exclude(completed_at=None).first()
    since = rollout.environment.rollouts.filter(pk__gt=earlier.pk if earlier else 0, pk__lte=rollout.pk)
    found = Leftover.objects.filter(run__rollout__in=since, run__host__retired_at=None)
    return found.annotate(host=F("run__host__name")).order_by("host", "path", "id")
