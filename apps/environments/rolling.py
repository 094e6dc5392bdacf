"""Takes a rollout to its environment's hosts in growing batches, and halts it at the first sign of harm."""

from datetime import datetime, timedelta

from django.db.models import Exists, F, Max, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.agents.clock import listening_clock
from apps.agents.liveness import Liveness
from apps.agents.models import Agent
from apps.core.changes import writing
from apps.environments import observations, orders
from apps.environments.models import Admission, HostConfig, Rollout, Run, Setup
from apps.findings.actions import report
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from trimtab_agent.shared import runs

GROWTH = 4  # batches of 1, 4, 16, ...
PATIENCE = timedelta(minutes=30)
Outcome, State = Admission.Outcome, Rollout.State
UNDER_WAY = (State.ROLLING, State.HALTED)


def note_run(rollout: Rollout, run: Run) -> None:
    """Whatever the host's admission says: a run that was under way when it was withdrawn counts too."""
    if rollout.state not in UNDER_WAY:
        return
    now, failed = timezone.now(), run.state == runs.FAILED
    admission, _ = rollout.admissions.get_or_create(
        host=run.host, defaults={"batch": _last_batch(rollout) or 1, "at": now}
    )
    admission.reported_at = admission.reported_at or now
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
    now, setup = timezone.now(), Setup.of(rollout.environment)
    held = (
        "The environment is paused."
        if setup.paused
        else "The environment is in noop, so its hosts only preview it."
        if setup.noop
        else ""
    )
    configs = orders.configs_in(rollout.environment).filter(managed=True)
    willing = configs.none() if held else configs.filter(noop=False).exclude(paused_until__gt=now)
    rollout.admissions.filter(outcome=Outcome.WAITING).exclude(host__config__in=willing).delete()
    if harmed := find_harm(rollout, now):
        _set(rollout, State.HALTED, f"{harmed[0].host}: {harmed[0].harm}")
        report_halts()
    elif waiting_for := held or _unproven(rollout, setup, now):
        _set(rollout, State.ROLLING, waiting_for)
    elif batch := _next_batch(rollout, willing.filter(Exists(_live_agent("host")))):
        _admit(rollout, batch, now)
    elif rollout.admissions.exists() or not configs.exists():
        complete(rollout)
    else:
        _set(rollout, State.ROLLING, "No host can try it: each is silent, paused or in noop.")


def find_harm(rollout: Rollout, now: datetime) -> list[Admission]:
    """Records each harm on its admission. A retired or moved host no longer counts."""
    watched = rollout.admissions.exclude(outcome=Outcome.EXCUSED).select_related("host")
    watched = watched.filter(host__environment=rollout.environment_id, host__retired_at=None)
    failing = Finding.objects.open().filter(
        kind=Kind.CHECK_FAILING, host=OuterRef("host__name"), opened_at__gt=OuterRef("at")
    )
    late = Q(outcome=Outcome.WAITING, at__lt=now - PATIENCE) if listening_clock().since < now - PATIENCE else Q(pk=None)
    signs = watched.annotate(is_alive=Exists(_live_agent("host")), failing_check=failing.values("subject")[:1])
    harmed = list(signs.filter(Q(outcome=Outcome.FAILED) | Q(is_alive=False) | Q(failing_check__isnull=False) | late))
    for admission in (each for each in harmed if each.outcome != Outcome.FAILED):
        if not admission.is_alive:
            admission.harm = "It fell silent after it was given the revision."
        elif admission.failing_check:
            admission.harm = f"A check of {admission.failing_check} turned critical after it was given the revision."
        else:
            admission.harm = "It reported no run in 30 minutes."
        admission.save(update_fields=["harm"])
    return list(harmed)


def _live_agent(host: str) -> QuerySet[Agent]:
    return Agent.objects.filter(host=OuterRef(host), kind=Agent.Kind.TRIMTAB, revoked_at=None, liveness=Liveness.ALIVE)


def _unproven(rollout: Rollout, setup: Setup, now: datetime) -> str:
    if waiting := rollout.admissions.filter(outcome=Outcome.WAITING).count():
        return f"Waiting for the runs of batch {_last_batch(rollout)}: {waiting} to go."
    passed = rollout.admissions.filter(outcome=Outcome.PASSED, host__retired_at=None)
    # A host that the revision has cut off is not silent yet. A heartbeat after its run shows that it is not.
    unheard = passed.filter(host__agents__revoked_at=None, host__agents__last_seen__lte=F("reported_at"))
    if passed.filter(reported_at__gt=now - timedelta(seconds=setup.soak_seconds)).exists() or unheard.exists():
        return f"Watching batch {_last_batch(rollout)} for harm."
    return ""


def _last_batch(rollout: Rollout) -> int:
    return rollout.admissions.aggregate(last=Max("batch", default=0))["last"]


def _next_batch(rollout: Rollout, ready: QuerySet[HostConfig]) -> list[int]:
    """Hosts whose last run failed go first: they have least to lose, and most to gain from a fix."""
    rest = ready.exclude(host__admissions__rollout=rollout)
    failing = Exists(Run.objects.filter(pk=OuterRef("last_run"), state=runs.FAILED))
    size = GROWTH ** min(_last_batch(rollout), 10)
    return list(rest.order_by(failing.desc(), "host__name").values_list("pk", flat=True)[:size])


def _admit(rollout: Rollout, hosts: list[int], now: datetime) -> None:
    batch = _last_batch(rollout) + 1
    Admission.objects.bulk_create(Admission(rollout=rollout, host_id=key, batch=batch, at=now) for key in hosts)
    orders.order_runs(hosts)
    _set(rollout, State.ROLLING, f"Waiting for the runs of batch {batch}: {len(hosts)} to go.")


def complete(rollout: Rollout) -> None:
    """From now on it is for every host of the environment, also those that were away."""
    rollout.completed_at = timezone.now()
    rollout.save(update_fields=["completed_at"])
    _set(rollout, State.COMPLETE, "")
    orders.order_runs_on(orders.configs_in(rollout.environment).exclude(host__admissions__rollout=rollout))


def _set(rollout: Rollout, state: str, reason: str) -> None:
    if (state, reason) != (rollout.state, rollout.reason):
        rollout.state, rollout.reason = state, reason
        rollout.save(update_fields=["state", "reason"])


def report_halts(how_it_ended: str = "") -> None:
    halted = Rollout.objects.filter(state=State.HALTED).select_related("environment")
    report("rollouts", [observations.halted(each) for each in halted], lambda _: how_it_ended)
