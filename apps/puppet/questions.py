"""The Puppet classes that an action takes from nodes. Parameters are counted and not named."""

from collections.abc import Iterator, Sequence

from django.db.models.functions import Lower

from apps.agents.actions import delete_environment, retire_host
from apps.agents.models import Environment, Host
from apps.core.questions import Stake, at_stake
from apps.puppet.enc.actions import delete_class_set
from apps.puppet.models import ClassSet


@at_stake(delete_class_set)
def _lost(sets: Sequence[ClassSet]) -> Iterator[Stake | str]:
    yield Stake("Puppet classes that are deleted", (f"{name} of {each}" for each in sets for name in each.classes))
    if count := sum(len(each.parameters) for each in sets):
        yield f"Puppet parameters that are deleted: {count:,}."


@at_stake(delete_environment)
def _of_environments(environments: Sequence[Environment]) -> Iterator[Stake | str]:
    yield from _lost(list(ClassSet.objects.filter(environment__in=environments).select_related("environment")))


@at_stake(retire_host)
def _inherited(hosts: Sequence[Host]) -> Iterator[Stake]:
    sets = ClassSet.objects.alias(key=Lower("host")).filter(key__in=[host.name.lower() for host in hosts])
    yield Stake(
        "Puppet classes that stay, for the next host of that name", (name for each in sets for name in each.classes)
    )
