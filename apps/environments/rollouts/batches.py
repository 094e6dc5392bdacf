"""Chooses the hosts that a rollout goes to next."""

from collections import Counter

from django.db.models import Exists, OuterRef, QuerySet

from apps.environments.models import Admission, HostConfig, Rollout, Run
from apps.environments.models.hosts import IN_MAINTENANCE
from apps.environments.revisions.storage import site_of
from trimtab_agent.shared import runs

GROWTH = 4  # batches of 1, 4, 16, ...


def unproven_before(rollout: Rollout) -> QuerySet[Admission]:
    """To the rollouts that this one has replaced before they were complete."""
    stable = Rollout.stable_in(rollout.environment)
    replaced = rollout.environment.rollouts.filter(pk__gt=stable.pk if stable else 0, pk__lt=rollout.pk)
    return Admission.objects.filter(rollout__in=replaced).exclude(outcome=Admission.Outcome.EXCUSED)


def untried(rollout: Rollout, configs: QuerySet[HostConfig]) -> QuerySet[HostConfig]:
    return configs.exclude(host__admissions__rollout=rollout)


def next_batch(rollout: Rollout, ready: QuerySet[HostConfig]) -> list[int]:
    """A host proves a revision only for hosts in the same groups, so each set of groups has batches of its own."""
    matches = list({id(each.match): each.match for each in site_of(rollout.revision_id).declarations}.values())

    def groups_of(name: str, labels: dict[str, str]) -> tuple[bool, ...]:
        return tuple(match.selects(name, labels) for match in matches)

    passed = rollout.admissions.filter(~IN_MAINTENANCE, outcome=Admission.Outcome.PASSED)
    proofs = Counter(groups_of(*host) for host in passed.values_list("host__name", "host__labels"))
    taken: Counter[tuple[bool, ...]] = Counter()
    batch = []
    candidates = _in_order(rollout, ready).values_list("pk", "host__name", "host__labels")
    for key, name, labels in candidates if proofs else candidates[:1]:
        groups = groups_of(name, labels)
        if taken[groups] <= (GROWTH - 1) * proofs[groups]:
            taken[groups] += 1
            batch.append(key)
    return batch


def _in_order(rollout: Rollout, ready: QuerySet[HostConfig]) -> QuerySet[HostConfig]:
    """Hosts that have come to harm go first: they have least to lose, and most to gain from a fix."""
    harmed = Exists(unproven_before(rollout).filter(host=OuterRef("pk")).exclude(harm=""))
    failing = Exists(Run.objects.filter(pk=OuterRef("last_run"), state=runs.FAILED))
    return untried(rollout, ready).order_by(harmed.desc(), failing.desc(), "host__name")
