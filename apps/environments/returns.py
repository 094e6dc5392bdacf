"""A rollout that goes back to an earlier revision ends only when the hosts that left that one are on it again."""

from django.db.models import QuerySet

from apps.core.models import Restore
from apps.environments import orders
from apps.environments.models import Admission, HostConfig, Rollout


def strayed(rollout: Rollout) -> QuerySet[HostConfig]:
    """The hosts that may have applied something else since. None, unless the rollout goes back."""
    configs = orders.configs_in(rollout.environment)
    if (earlier := rollout.returns_to) is None:
        return configs.none()
    between = rollout.environment.rollouts.filter(pk__gt=earlier.pk, pk__lt=rollout.pk)
    others = [each for each in between if each.content != rollout.content]
    was_restored = Restore.objects.filter(index__gt=earlier.index, index__lte=rollout.index).exists()
    if was_restored or any(each.for_all or each.completed_at for each in others):
        return configs.filter(managed=True).exclude(last_run=None)
    return configs.filter(pk__in=Admission.objects.filter(rollout__in=others, fetched=True).values("host"))
