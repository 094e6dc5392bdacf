"""Notices the runs that do not come."""

from django.db.models import Exists, OuterRef

from apps.core import clocks
from apps.core.changes import for_each_under_lock
from apps.core.models import Restore
from apps.environments.drift import reports as drift_reports
from apps.environments.models import HostConfig, Setup
from apps.environments.models.hosts import IN_MAINTENANCE, live_agent
from apps.environments.runs import orders
from apps.environments.runs.health import report_findings

LONGEST_RUN = 15 * 60
FIRST_WORD = 30  # for an agent that has just started to say that it has --configure


def check_deadlines() -> None:
    """A live agent whose runs hang would otherwise keep the state of its last one for ever."""
    now, alive = clocks.listened(), live_agent("pk")
    managed = HostConfig.objects.filter(Exists(alive), managed=True).select_related("host__environment__setup")
    restarted = alive.filter(session_began__lt=now - FIRST_WORD).exclude(session__in=["", OuterRef("session")])
    for_each_under_lock(managed.filter(Exists(restarted)), _stop_managing)
    for setup in Setup.objects.filter(paused="") if managed.exists() and not Restore.holding() else ():
        due = now - LONGEST_RUN - 2 * setup.run_seconds
        late = managed.filter(host__environment=setup.pk, overdue=False, awaited_from__lt=due, pause_ends__lt=due)
        if setup.environment.rollouts.exists():
            for_each_under_lock(late.exclude(IN_MAINTENANCE), _mark_overdue, orders.rollout_for)


def _stop_managing(config: HostConfig) -> None:
    config.judged_from, config.last_run = config.last_run_id or config.judged_from, None
    config.managed, config.overdue, config.paused_until = False, False, None
    config.save()
    report_findings(config)
    drift_reports.end_abandoned([config.pk])


def _mark_overdue(config: HostConfig) -> None:
    config.overdue = True
    config.save(update_fields=["overdue"])
    report_findings(config)
