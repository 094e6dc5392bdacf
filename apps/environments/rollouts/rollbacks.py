"""A rollout that goes back to an earlier revision ends only when the hosts that left that one are on it again."""

from datetime import timedelta

from django.conf import settings
from django.db.models import Exists, Min, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.agents.models import Agent
from apps.core.models import Restore
from apps.environments.models import Admission, HostConfig, Rollout, Run
from apps.environments.runs import orders


def hosts_to_roll_back(rollout: Rollout) -> QuerySet[HostConfig]:
    """The hosts that may have applied something else since. None, unless the rollout goes back."""
    configs = orders.configs_in(rollout.environment)
    if (earlier := rollout.returns_to) is None:
        return configs.none()
    between = rollout.environment.rollouts.filter(pk__gt=earlier.pk, pk__lt=rollout.pk)
    others = [each for each in between if each.content != rollout.content]
    admissions = Admission.objects.filter(rollout__in=others)
    fetched = Q(pk__in=admissions.filter(fetched=True).values("host"))
    every_host = Q(managed=True, last_run__isnull=False)
    if Restore.objects.filter(index__gt=earlier.index, index__lte=rollout.index).exists():
        return configs.filter(every_host)
    if any(each.for_all or each.completed_at for each in others):
        return configs.filter(every_host & (fetched | _may_have_run(others, admissions)))
    return configs.filter(fetched)


def _may_have_run(rollouts: list[Rollout], admissions: QuerySet[Admission]) -> Q:
    """A host takes a stable rollout without an admission. Only one in noop, or unheard or held all along, has not."""
    since, began = min(each.created_at for each in rollouts), admissions.aggregate(first=Min("admitted"))["first"]
    if began is None or since < timezone.now() - timedelta(days=settings.KEEP_RUN_DAYS):  # no record can clear it
        return Q(managed=True)
    of_them = Q(rollout__in=rollouts) | Q(rollout=None, received_at__gte=since)  # a run that was killed names none
    ran = Exists(Run.objects.own().whole().filter(of_them, host=OuterRef("pk"), noop=False))
    was_heard = Exists(Agent.objects.own().filter(host=OuterRef("pk"), heard__gte=began))
    return Q(ran) | (Q(was_heard, noop=False) & ~Q(host__maintenance_since__lt=since))
