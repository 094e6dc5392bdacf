"""Takes a rollout to its environment's hosts in growing batches, and halts it at the first sign of harm."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from django.db.models import Exists, F, Max, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.agents.models import Agent, Environment, Host
from apps.core import clocks
from apps.core.batches import batches as in_batches
from apps.core.changes import snapshot, writing
from apps.core.models import Restore
from apps.environments import observations
from apps.environments.models import Admission, HostConfig, Rollout, Run, Setup
from apps.environments.models.hosts import IN_MAINTENANCE, live_agent, running_agent
from apps.environments.rollouts import batches, checks, rollbacks
from apps.environments.runs import orders
from apps.findings.actions import Change, changes_in, store_changes
from apps.findings.models import FindingEvent
from apps.findings.observations import Deliberate
from trimtab_agent.shared import runs

PATIENCE = 30 * 60
RECOVERY = 2 * 60  # for a check that an earlier rollout broke
HOSTS_NAMED = 3
HOSTS_AT_ONCE = 250  # admitted or withdrawn in one write
ROLLOUTS_TOPIC = "rollouts"  # moves when one begins or resumes
Step = Callable[[], None]
Outcome, State = Admission.Outcome, Rollout.State
UNDER_WAY = (State.ROLLING, State.HALTED)
UNFETCHED = Q(outcome=Outcome.WAITING, fetched=False)
NOBODY_RAN_IT = "No host has run it well yet, so nothing proves it."


def note_run(rollout: Rollout, run: Run) -> None:
    failed = run.state == runs.FAILED
    if rollout.untried and not failed:
        Rollout.objects.filter(pk=rollout.pk).update(untried=False, reason="")
    admission = rollout.admissions.filter(host=run.host).first() if rollout.state in UNDER_WAY else None
    if admission is None:
        return
    if rollout.for_all and run.rollout_id == rollout.pk:  # it can have been fetched before the admission
        admission.fetched = True
    if admission.reported is None:
        admission.reported = clocks.listened()
    if admission.outcome != Outcome.EXCUSED:
        what = "Its run failed" if admission.fetched else "Its run failed before it got the revision"
        admission.outcome = Outcome.FAILED if failed else Outcome.PASSED
        admission.harm = f"{what}: {run.summary}" if failed else ""
    admission.save()
    if admission.outcome == Outcome.FAILED:  # before another host fetches it; good news waits for the job
        advance(rollout)


def note_fetch(rollout: Rollout, host_id: int) -> None:
    """A check that failed before now is not this revision's doing."""
    admission, event = rollout.admissions.get(host=host_id), _last_event()
    if not batches.unproven_before(rollout).filter(host=host_id, fetched=True).exists():
        admission.last_stable_event = event
    admission.fetched, admission.last_event = True, event
    admission.save()


def judge_host(host: Host) -> None:
    """Within `writing`. Halts a rollout that has harmed it, without waiting for the job."""
    for rollout in Rollout.objects.filter(state=State.ROLLING, admissions__host=host):
        if _harmed(rollout, clocks.listened()).filter(host=host).exists():
            _halt(rollout)


def watch_again(host: Host) -> None:
    """Within `writing`, as its maintenance ends. It has missed no deadline, and its soak begins anew."""
    admissions, now = host.admissions.filter(rollout__state=State.ROLLING), clocks.listened()
    admissions.filter(outcome=Outcome.WAITING).update(admitted=now)
    admissions.exclude(reported=None).update(reported=now)


def advance_all() -> bool:
    """It looks without the lock, and a step is dropped if its rollout has stopped since. Says if any was rolling."""
    rolling = list(Rollout.objects.filter(state=State.ROLLING).select_related("environment__setup"))
    for rollout in rolling:
        _withdraw(rollout)
        with snapshot():
            step = _next_step(rollout)
        step()
    return bool(rolling)


@writing()
def advance(rollout: Rollout) -> None:
    """Within the write that has changed it. Of a large batch it admits the first hosts, and the job the rest."""
    if rollout.state == State.ROLLING:
        _withdraw(rollout)
        _next_step(rollout, HOSTS_AT_ONCE)()


def _next_step(rollout: Rollout, most_hosts: int | None = None) -> Step:
    if restored := Restore.why_held():
        return partial(_wait, rollout, restored, stalled=True)
    now, setup, ready = clocks.listened(), Setup.of(rollout.environment), ready_hosts(rollout.environment)
    if _harmed(rollout, now).exists():
        return partial(_halt, rollout)
    if held := _why_held(setup):
        return partial(_wait, rollout, held, stalled=True)
    waiting_for = _unproven(rollout, setup, now)
    if (rollout.for_all or not waiting_for) and (batch := _next_batch(rollout, ready)):
        return partial(_admit, rollout, batch[:most_hosts], _last_batch(rollout) + (not waiting_for))
    return partial(_wait, rollout, waiting_for) if waiting_for else _conclusion(rollout)


def _is_rolling(rollout: Rollout) -> bool:
    """Within `writing`: whether it still is as the look found it."""
    return Rollout.objects.filter(pk=rollout.pk, state=State.ROLLING, for_all=rollout.for_all).exists()


def _withdraw(rollout: Rollout) -> None:
    """The admissions of hosts that have not fetched it, and would not now."""
    is_ready = Exists(ready_hosts(rollout.environment).filter(pk=OuterRef("host")))
    lapsed = rollout.admissions.filter(UNFETCHED, ~is_ready)
    for keys in in_batches([] if Restore.holding() else list(lapsed.values_list("pk", flat=True)), HOSTS_AT_ONCE):
        with writing():
            lapsed.filter(pk__in=keys).delete()


@writing()
def _halt(rollout: Rollout) -> None:
    if _is_rolling(rollout) and (harmed := find_harm(rollout, clocks.listened())):
        _set(rollout, State.HALTED, f"{harmed[0].host}: {harmed[0].harm}")
        rollout.admissions.filter(UNFETCHED, harm="").delete()
        report_halts()


def _wait(rollout: Rollout, reason: str, stalled: bool = False) -> None:
    if (reason, stalled) != (rollout.reason, rollout.stalled):
        with writing():
            if _is_rolling(rollout):
                _set(rollout, State.ROLLING, reason, stalled)


def _why_held(setup: Setup) -> str:
    if setup.paused:
        return "The environment is paused."
    return "The environment is in noop, so its hosts only preview it." if setup.noop else ""


def ready_hosts(environment: Environment) -> QuerySet[HostConfig]:
    """Those that would apply a revision now."""
    configs = orders.configs_in(environment)
    if _why_held(Setup.of(environment)):
        return configs.none()
    return configs.filter(Exists(running_agent("host")), ~IN_MAINTENANCE, managed=True, noop=False, paused_until=None)


def _next_batch(rollout: Rollout, ready: QuerySet[HostConfig]) -> list[int]:
    if not rollout.for_all:
        return batches.next_batch(rollout, ready)
    if rollout.returns_to_id:  # the others never left it
        ready = ready.filter(pk__in=rollbacks.hosts_to_roll_back(rollout))
    return list(batches.untried(rollout, ready).values_list("pk", flat=True))


def _conclusion(rollout: Rollout) -> Step:
    """Every host that can run it has."""
    has_passed = _watched(rollout).filter(outcome=Outcome.PASSED).exists()
    managed = orders.configs_in(rollout.environment).filter(managed=True)
    earlier = rollout.returns_to if rollout.for_all else None
    if not (has_passed or earlier) and (
        batches.untried(rollout, managed).exists() or managed.filter(IN_MAINTENANCE).exists()
    ):
        why = "No host can try it: each is silent, paused, in maintenance or in noop."
        return partial(_wait, rollout, why, stalled=True)
    have_run = rollout.admissions.exclude(outcome=Outcome.WAITING).values("host")
    if away := host_names(rollbacks.hosts_to_roll_back(rollout).exclude(pk__in=have_run)):
        if not rollout.for_all:
            return partial(give_to_all, rollout)
        why = (
            "A host that is silent, paused, in maintenance, in noop or without --configure "
            "keeps what the replaced revision did."
        )
        return partial(_wait, rollout, f"Not yet back on it: {away}. {why}", stalled=True)
    is_proof_intact = bool(earlier and not earlier.untried) and not rollout.admissions.exists()
    return partial(_complete, rollout, has_passed or is_proof_intact)


def _watched(rollout: Rollout) -> QuerySet[Admission]:
    """A retired or moved host no longer counts. Nor does one in maintenance, unless its run has failed."""
    present = rollout.admissions.filter(host__environment=rollout.environment_id, host__retired_at=None)
    return present.filter(~IN_MAINTENANCE | Q(outcome=Outcome.FAILED)).exclude(outcome=Outcome.EXCUSED)


def _harmed(rollout: Rollout, now: float) -> QuerySet[Any]:
    late = Q(outcome=Outcome.WAITING, admitted__lt=now - PATIENCE)
    recovered_by = now - RECOVERY - Setup.of(rollout.environment).soak_seconds
    signs = _watched(rollout).annotate(
        is_alive=Exists(live_agent("host")),
        has_stopped=Exists(Agent.objects.own().filter(host=OuterRef("host"), run__gt=0, session="")),
        new_failure=checks.failing("last_event").values("subject")[:1],
        old_failure=checks.failing("last_stable_event").values("subject")[:1],
    )
    critical = Q(new_failure__isnull=False) | Q(old_failure__isnull=False, reported__lt=recovered_by)
    after_fetch = Q(fetched=True) & (Q(is_alive=False) | critical)
    return signs.filter(Q(outcome=Outcome.FAILED) | after_fetch | late)


def find_harm(rollout: Rollout, now: float) -> list[Admission]:
    """Records each harm on its admission."""
    harmed, by_harm = list(_harmed(rollout, now).select_related("host")), defaultdict(list)
    for admission in (each for each in harmed if each.outcome != Outcome.FAILED):
        if not admission.fetched:
            admission.harm = "It reported no run in 30 minutes."
        elif not admission.is_alive and admission.has_stopped:
            admission.harm = "Its agent stopped after it was given the revision, and has not started again."
        elif not admission.is_alive:
            admission.harm = "It fell silent after it was given the revision."
        elif admission.new_failure:
            admission.harm = f"A check of {admission.new_failure} turned critical after it was given the revision."
        elif admission.reported is not None:
            admission.harm = f"A check of {admission.old_failure} turned critical in an earlier rollout, and still is."
        else:
            admission.harm = "It reported no run in 30 minutes."
        by_harm[admission.harm].append(admission.pk)
    for harm, keys in by_harm.items():
        Admission.objects.filter(pk__in=keys).update(harm=harm)
    return harmed


def _unproven(rollout: Rollout, setup: Setup, now: float) -> str:
    if awaited := _awaited_runs(rollout):
        return awaited
    passed = _watched(rollout).filter(outcome=Outcome.PASSED)
    if ailing := passed.filter(Exists(checks.failing("last_stable_event"))).first():
        return f"Waiting for the checks of {ailing.host} to recover."
    # A host that the revision has cut off is not silent yet. A heartbeat after its run shows that it is not,
    # unless its agent has stopped since, as for an upgrade.
    unheard = passed.exclude(Exists(running_agent("host").filter(heard__gt=OuterRef("reported"))))
    if passed.filter(reported__gt=now - setup.soak_seconds).exists() or unheard.exists():
        return f"Watching batch {_last_batch(rollout)} for harm."
    return ""


def _awaited_runs(rollout: Rollout) -> str:
    waiting = host_names(_watched(rollout).filter(outcome=Outcome.WAITING))
    return waiting and f"Waiting for the runs of batch {_last_batch(rollout)}: {waiting}."


def host_names(rows: QuerySet[Any]) -> str:
    """Their first few hosts. Empty if there are none."""
    if not (count := rows.count()):
        return ""
    names = ", ".join(rows.order_by("host__name").values_list("host__name", flat=True)[:HOSTS_NAMED])
    return f"{names} and {count - HOSTS_NAMED} more" if count > HOSTS_NAMED else names


def _last_event() -> int:
    return FindingEvent.objects.aggregate(last=Max("pk", default=0))["last"]


def _last_batch(rollout: Rollout) -> int:
    return rollout.admissions.aggregate(last=Max("batch", default=0))["last"]


def _admit(rollout: Rollout, hosts: list[int], batch: int) -> None:
    """Those that a crash leaves over are admitted at a later turn."""
    for keys in in_batches(hosts, HOSTS_AT_ONCE):
        with writing():
            if not _is_rolling(rollout):
                return
            _add_admissions(rollout, keys, batch)
    _wait(rollout, _awaited_runs(rollout))


def _add_admissions(rollout: Rollout, hosts: list[int], batch: int) -> None:
    configs = batches.untried(rollout, ready_hosts(rollout.environment).filter(pk__in=hosts))
    # A rollout for all has ordered each host's run already. Only one that has reported it must run again.
    orders.order_runs_on(configs.filter(order_done__gte=F("run_order")) if rollout.for_all else configs)
    before = batches.unproven_before(rollout).filter(host__in=hosts)
    earliest, event = dict(before.order_by("-id").values_list("host", "last_stable_event")), _last_event()
    shared = {"rollout": rollout, "batch": batch, "admitted": clocks.listened(), "last_event": event}
    still_ready = set(configs.values_list("pk", flat=True))
    Admission.objects.bulk_create(
        Admission(**shared, host_id=key, last_stable_event=earliest.get(key, event))
        for key in hosts
        if key in still_ready
    )


@writing()
def give_to_all(rollout: Rollout) -> None:
    """From now on it is for every host of the environment, though it is not complete."""
    if not rollout.for_all and _is_rolling(rollout):
        rollout.for_all = True
        rollout.save(update_fields=["for_all"])
        _order_the_rest(rollout)


@writing()
def _complete(rollout: Rollout, is_proven: bool) -> None:
    if not _is_rolling(rollout):
        return
    rollout.completed_at, rollout.untried = timezone.now(), not is_proven
    rollout.save(update_fields=["completed_at", "untried"])
    _set(rollout, State.COMPLETE, "" if is_proven else NOBODY_RAN_IT)
    if not rollout.for_all:
        _order_the_rest(rollout)


def _order_the_rest(rollout: Rollout) -> None:
    orders.order_runs_on(batches.untried(rollout, orders.configs_in(rollout.environment)))


def resume_after(restore: Restore) -> None:
    """Within `writing`, as the hold on a restored server ends."""
    rolling = Rollout.objects.filter(state=State.ROLLING)
    # What was held has missed no deadline.
    Admission.objects.filter(rollout__in=rolling, outcome=Outcome.WAITING).update(admitted=clocks.listened())
    # In batches, the hosts that wait their turn would get the backup's older revision meanwhile.
    for rollout in rolling.filter(index__gte=restore.index):
        give_to_all(rollout)
        advance(rollout)


def _set(rollout: Rollout, state: str, reason: str, stalled: bool = False) -> None:
    rollout.state, rollout.reason, rollout.stalled = state, reason, stalled
    rollout.save(update_fields=["state", "reason", "stalled"])


def report_halts(how_it_ended: str = "Its environment was deleted.") -> None:
    def changes() -> list[Change]:
        halted = Rollout.objects.filter(state=State.HALTED).select_related("environment")
        return changes_in("rollouts", map(observations.halted, halted), lambda _: Deliberate(how_it_ended))

    if changes():
        with writing():  # again, or a halt that a person has just ended would be reported anew
            store_changes(changes())
