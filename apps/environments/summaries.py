"""How environments and their hosts stand, in a fixed number of queries."""

from datetime import timedelta

from django.db.models import Case, CharField, Count, Exists, F, Max, OuterRef, Q, QuerySet, Subquery, Value, When
from django.db.models.functions import Coalesce
from django.utils import timezone

from apps.agents.models import Environment
from apps.environments.models import Correction, HostConfig, Rollout, Run
from apps.environments.models.hosts import IN_MAINTENANCE, live_agent
from apps.environments.models.rollouts import GIVEN_TO_ALL
from apps.environments.models.runs import MAY_HAVE_CORRECTIONS

DRIFT_DAYS = 7
NO_RUN = "no_run"


def environments() -> QuerySet[Environment]:
    rollouts = Rollout.objects.filter(environment=OuterRef("pk"))
    return (
        Environment.objects.with_host_counts()
        .select_related("setup")
        .annotate(
            revision=Subquery(rollouts.values("revision")[:1]),
            stable_revision=Subquery(rollouts.filter(GIVEN_TO_ALL).values("revision")[:1]),
            rollout=Subquery(rollouts.values("pk")[:1]),
            rollout_state=Subquery(rollouts.values("state")[:1]),
            untried=Subquery(rollouts.values("untried")[:1]),
        )
    )


def configured_hosts() -> QuerySet:
    """Each with its `run_state`. Being out of date outranks whatever the last run said."""
    configs = HostConfig.objects.filter(Q(managed=True) | Q(last_run__isnull=False), host__retired_at=None)
    of_last_run = {f"last_{name}": _of_last_run(name) for name in ("revision", "finished_at")}
    return configs.alias(host_name=F("host__name"), **of_last_run).annotate(
        run_state=Case(
            When(IN_MAINTENANCE, then=Value("maintenance")),
            When(~Exists(live_agent("pk")), then=Value("silent")),
            When(overdue=True, then=Value("overdue")),
            When(paused_until__isnull=False, then=Value("paused")),
            When(last_run__lte=F("judged_from"), then=Value(NO_RUN)),  # it was of another environment
            default=Coalesce(_of_last_run("state"), Value(NO_RUN)),
            output_field=CharField(),
        )
    )


def _of_last_run(field: str) -> Subquery:
    """Given a join, PostgreSQL would read every run to find each host's last."""
    return Subquery(Run.objects.filter(pk=OuterRef("last_run")).order_by().values(field))


def drift(**filters: object) -> QuerySet:
    """The resources that were put back most often of late."""
    recent = Correction.objects.filter(run__finished_at__gt=timezone.now() - timedelta(days=DRIFT_DAYS), **filters)
    recent = recent.filter(run__state__in=MAY_HAVE_CORRECTIONS)  # which have an index of their own
    tallies = recent.values("type", "path", environment=F("run__environment"))
    counted = tallies.annotate(times=Count("pk"), hosts=Count("run__host", distinct=True), last=Max("run__finished_at"))
    return counted.order_by("-times", "path", "type", "environment")
