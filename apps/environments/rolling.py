"""Takes a rollout to its environment's hosts in growing batches, and halts it at the first sign of harm."""

from django.db.models import Exists, Max, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.core import clocks
from apps.core.changes import writing
from apps.core.models import Restore
from apps.environments import batches, observations, orders
from apps.environments.liveness import live_agent
from apps.environments.models import Admission, Rollout, Run, Setup
from apps.findings.actions import report
from apps.findings.kinds import Kind
from apps.findings.models import Finding, FindingEvent
from trimtab_agent.shared import runs

PATIENCE = 30 * 60
RECOVERY = 2 * 60  # for a check that an earlier rollout broke
HOSTS_NAMED = 3
Outcome, State = Admission.Outcome, Rollout.State
UNDER_WAY = (State.ROLLING, State.HALTED)
UNFETCHED = Q(outcome=Outcome.WAITING, fetched=False)


def note_run(rollout: Rollout, run: Run) -> None:
    admission = rollout.admissions.filter(host=run.host).first() if rollout.state in UNDER_WAY else None
    if admission is None:
        return
    failed = run.state == runs.FAILED
    if admission.reported is None:
        admission.reported = clocks.listened()
    if admission.outcome != Outcome.EXCUSED:
        admission.outcome = Outcome.FAILED if failed else Outcome.PASSED
        admission.harm = f"Its run failed: {run.summary}" if failed else ""
    admission.save()
    advance(rollout)


def advance_all() -> None:
    for key in Rollout.objects.filter(state=State.ROLLING).values_list("pk", flat=True):
        with writing():
            advance(Rollout.objects.get(pk=key))


@writing()
def advance(rollout: Rollout) -> None:
    if rollout.state != State.ROLLING:
        return
    if restored := Restore.why_held():
        _set(rollout, State.ROLLING, restored)
        return
    now, setup = clocks.listened(), Setup.of(rollout.environment)
    held = (
        "The environment is paused."
        if setup.paused
        else "The environment is in noop, so its hosts only preview it."
        if setup.noop
        else ""
    )
    configs = orders.configs_in(rollout.environment).filter(managed=True)
    willing = configs.none() if held else configs.filter(noop=False, paused_until=None)
    rollout.admissions.filter(UNFETCHED).exclude(host__config__in=willing).delete()
    if harmed := find_harm(rollout, now):
        _set(rollout, State.HALTED, f"{harmed[0].host}: {harmed[0].harm}")
        rollout.admissions.filter(UNFETCHED, harm="").delete()
        report_halts()
    elif waiting_for := held or _unproven(rollout, setup, now):
        _set(rollout, State.ROLLING, waiting_for)
    elif batch := batches.next_batch(rollout, willing.filter(Exists(live_agent("host")))):
        _admit(rollout, batch, now)
    elif _watched(rollout).filter(outcome=Outcome.PASSED).exists() or not batches.untried(rollout, configs).exists():
        complete(rollout)
    else:
        _set(rollout, State.ROLLING, "No host can try it: each is silent, paused or in noop.")


def _watched(rollout: Rollout) -> QuerySet[Admission]:
    """A retired or moved host no longer counts."""
    present = rollout.admissions.filter(host__environment=rollout.environment_id, host__retired_at=None)
    return present.exclude(outcome=Outcome.EXCUSED)


def _failing_checks(since: str) -> QuerySet[Finding]:
    failing = Finding.objects.open().filter(kind=Kind.CHECK_FAILING, host=OuterRef("host__name"))
    opened = FindingEvent.objects.filter(finding=OuterRef("pk"), kind=FindingEvent.Kind.OPENED)
    return failing.filter(Exists(opened.filter(pk__gt=OuterRef(OuterRef(since)))))


def find_harm(rollout: Rollout, now: float) -> list[Admission]:
    """Records each harm on its admission."""
    late = Q(outcome=Outcome.WAITING, admitted__lt=now - PATIENCE)
    recovered_by = now - RECOVERY - Setup.of(rollout.environment).soak_seconds
    signs = _watched(rollout).annotate(
        is_alive=Exists(live_agent("host")),
        new_failure=_failing_checks("last_event").values("subject")[:1],
        old_failure=_failing_checks("last_stable_event").values("subject")[:1],
    )
    checks = Q(new_failure__isnull=False) | Q(old_failure__isnull=False, reported__lt=recovered_by)
    harmed = list(signs.filter(Q(outcome=Outcome.FAILED) | Q(is_alive=False) | checks | late).select_related("host"))
    for admission in (each for each in harmed if each.outcome != Outcome.FAILED):
        if not admission.is_alive:
            admission.harm = "It fell silent after it was given the revision."
        elif admission.new_failure:
            admission.harm = f"A check of {admission.new_failure} turned critical after it was given the revision."
        elif admission.reported is not None:
            admission.harm = f"A check of {admission.old_failure} turned critical in an earlier rollout, and still is."
        else:
            admission.harm = "It reported no run in 30 minutes."
        admission.save(update_fields=["harm"])
    return list(harmed)


def _unproven(rollout: Rollout, setup: Setup, now: float) -> str:
    if awaited := _awaited_runs(rollout):
        return awaited
    passed = _watched(rollout).filter(outcome=Outcome.PASSED)
    if ailing := passed.filter(Exists(_failing_checks("last_stable_event"))).first():
        return f"Waiting for the checks of {ailing.host} to recover."
    # A host that the revision has cut off is not silent yet. A heartbeat after its run shows that it is not.
    unheard = passed.exclude(Exists(live_agent("host").filter(heard__gt=OuterRef("reported"))))
    if passed.filter(reported__gt=now - setup.soak_seconds).exists() or unheard.exists():
        return f"Watching batch {_last_batch(rollout)} for harm."
    return ""


def _awaited_runs(rollout: Rollout) -> str:
    waiting = _watched(rollout).filter(outcome=Outcome.WAITING)
    if not (count := waiting.count()):
        return ""
    names = ", ".join(waiting.order_by("host__name").values_list("host__name", flat=True)[:HOSTS_NAMED])
    more = f" and {count - HOSTS_NAMED} more" if count > HOSTS_NAMED else ""
    return f"Waiting for the runs of batch {_last_batch(rollout)}: {names}{more}."


def _last_batch(rollout: Rollout) -> int:
    return rollout.admissions.aggregate(last=Max("batch", default=0))["last"]


def _admit(rollout: Rollout, hosts: list[int], now: float) -> None:
    batch = _last_batch(rollout) + 1
    earliest = dict(batches.unproven_before(rollout).order_by("-id").values_list("host", "last_stable_event"))
    event = FindingEvent.objects.aggregate(last=Max("pk", default=0))["last"]
    shared = {"rollout": rollout, "batch": batch, "admitted": now, "last_event": event}
    Admission.objects.bulk_create(
        Admission(**shared, host_id=key, last_stable_event=earliest.get(key, event)) for key in hosts
    )
    orders.order_runs(hosts)
    _set(rollout, State.ROLLING, _awaited_runs(rollout))


def complete(rollout: Rollout) -> None:
    """From now on it is for every host of the environment, also those that were away."""
    rollout.completed_at = timezone.now()
    rollout.save(update_fields=["completed_at"])
    _set(rollout, State.COMPLETE, "")
    orders.order_runs_on(batches.untried(rollout, orders.configs_in(rollout.environment)))


def resume_after(restore: Restore) -> None:
    """Within `writing`, as the hold on a restored server ends."""
    rolling = Rollout.objects.filter(state=State.ROLLING)
    # What was held has missed no deadline.
    Admission.objects.filter(rollout__in=rolling, outcome=Outcome.WAITING).update(admitted=clocks.listened())
    # In batches, the hosts that wait their turn would get the backup's older revision meanwhile.
    for rollout in rolling.filter(index__gte=restore.index):
        complete(rollout)


def _set(rollout: Rollout, state: str, reason: str) -> None:
    if (state, reason) != (rollout.state, rollout.reason):
        rollout.state, rollout.reason = state, reason
        rollout.save(update_fields=["state", "reason"])


@writing()
def report_halts(how_it_ended: str = "") -> None:
    halted = Rollout.objects.filter(state=State.HALTED).select_related("environment")
    report("rollouts", [observations.halted(each) for each in halted], lambda _: how_it_ended)
