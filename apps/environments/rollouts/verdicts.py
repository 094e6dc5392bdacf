"""Whether the hosts bear a rollout out. A script that waits for one acts on this."""

from dataclasses import dataclass
from enum import StrEnum

from django.db.models import BigIntegerField, Case, Count, Exists, F, OuterRef, Q, QuerySet, Subquery, When

from apps.core import sight
from apps.core.changes import snapshot
from apps.environments.models import Leftover, Rollout, Run
from apps.environments.models.hosts import IN_MAINTENANCE, live_agent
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
    in_maintenance: str  # the first few hosts that it leaves out for now


@snapshot()
def verdict_on(rollout: Rollout) -> Verdict:
    (result, reason), blind, left = _judge(rollout), sight.why_blind(), _leftovers(rollout)
    if result == Result.PROVEN and (gone := checks.never_recovered(rollout)):
        reason = f"{reason} But {gone}"
    if blind and result in (Result.PROVEN, Result.UNPROVABLE):  # both rest on which hosts are alive now
        result, reason = Result.WAITING, f"Waiting until Trimtab can see again. By what it last knew: {reason}"
    return Verdict(result, reason, blind, list(left[:LEFTOVERS_SHOWN]), left.count(), _in_maintenance(rollout))


def _in_maintenance(rollout: Rollout) -> str:
    if rollout.environment.rollouts.filter(pk__gt=rollout.pk).exists():
        return ""
    return progress.host_names(orders.configs_in(rollout.environment).filter(IN_MAINTENANCE, managed=True))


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
    last_runs = Run.objects.filter(pk__in=hosts.values(run=_last_real_run()))
    on_it, failed = Q(rollout__in=[each.pk for each in twins if each.content == rollout.content]), Q(state=runs.FAILED)
    lost = failed & Q(rollout=None, environment=rollout.environment.name)
    well = on_it & Q(Exists(live_agent("host"))) & ~IN_MAINTENANCE
    counts = last_runs.aggregate(
        failing=Count("pk", filter=on_it & failed), lost=Count("pk", filter=lost), well=Count("pk", filter=well)
    )
    if counts["failing"]:
        names = progress.host_names(last_runs.filter(on_it & failed))
        return Result.FAILED, f"It has gone to every host, but its last run failed on {names}."
    if counts["lost"]:
        names = progress.host_names(last_runs.filter(lost))
        return Result.FAILED, f"Its rollout is complete, but the last run on {names} failed before it got the revision."
    if proofs := counts["well"]:
        unproven = hosts.exclude(pk__in=last_runs.filter(well).values("host"))
        others = progress.host_names(unproven) if proofs < hosts.count() else ""
        rest = f" There is no such word from {others}." if others else ""
        return Result.PROVEN, f"Its rollout is complete: it ran well on {proofs} host{'s' * (proofs > 1)}.{rest}"
    about_to_run = progress.ready_hosts(rollout.environment).filter(Q(last_run=None) | Q(run_order__gt=F("order_done")))
    if awaited := progress.host_names(about_to_run):
        return Result.WAITING, f"Waiting for the runs of {awaited}."
    if hosts.exists():
        return (
            Result.UNPROVABLE,
            "No host can prove it: each is silent, paused, in maintenance, in noop or unable to run.",
        )
    return Result.UNPROVABLE, f"No host can prove it: no agent in {rollout.environment} runs with --configure."


def _last_real_run() -> Case:
    """A host's last run that was no preview. Searching every host's history would be slow in a large fleet."""
    real = Run.objects.own().whole().filter(host=OuterRef("pk"), noop=False).values("pk")[:1]
    return Case(When(last_run__noop=True, then=Subquery(real)), default="last_run", output_field=BigIntegerField())


def _leftovers(rollout: Rollout) -> QuerySet[Leftover]:
    """With those that were found by the rollouts that it replaced, since each is reported once."""
    earlier = rollout.environment.rollouts.filter(pk__lt=rollout.pk, untried=False).exclude(completed_at=None).first()
    since = rollout.environment.rollouts.filter(pk__gt=earlier.pk if earlier else 0, pk__lte=rollout.pk)
    found = Leftover.objects.filter(run__rollout__in=since, run__host__retired_at=None)
    return found.annotate(host=F("run__host__name")).order_by("host", "path", "id")
