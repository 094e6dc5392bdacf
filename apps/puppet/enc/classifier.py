"""Works out what the classifier says of a node."""

from dataclasses import dataclass
from typing import Any

from django.db.models.functions import Lower

from apps.agents.models import Host
from apps.core.changes import snapshot
from apps.core.errors import Conflict, Refusal
from apps.core.models import Restore
from apps.environments.classification.membership import explain_name
from apps.puppet.enc.syntax import environment_problem
from apps.puppet.models import ClassSet


class NotClassified(Refusal):
    status = 404


class Held(Refusal):
    status = 503  # so that the classifier gives its last good answer


@dataclass(frozen=True)
class Classification:
    environment: str | None  # None leaves it to Puppet
    sets: list[ClassSet]  # a later one overrides an earlier one

    @property
    def problem(self) -> str:
        return environment_problem(self.environment)

    @property
    def class_names(self) -> list[str]:
        return sorted({name for each in self.sets for name in each.classes})


@snapshot()
def classification_of(certname: str) -> Classification:
    choice, host = explain_name(certname), Host.objects.known_as(certname)
    names = [name.lower() for name in ([host.name, *host.alias_names] if host else [certname])]
    own = ClassSet.objects.annotate(key=Lower("host")).filter(key__in=names)
    shared = ClassSet.objects.filter(environment__name=choice.environment).select_related("environment")
    sets = [*shared, *sorted(own, key=lambda each: names.index(each.key))]
    return Classification(choice.environment if choice.is_assigned else None, sets)


def answer_for(certname: str) -> dict[str, Any]:
    if Restore.holding():
        raise Held("The server was restored from a backup, and classifies no node until an admin resumes it.")
    found = classification_of(certname)
    if found.environment is None and not found.sets:
        raise NotClassified(
            f"Nothing classifies {certname}: no pin or rule selects it, and neither it nor default has classes."
        )
    if found.problem:
        raise Conflict(f"{certname} cannot be classified. {found.problem}")
    classes: dict[str, dict[str, Any]] = {name: {} for name in found.class_names}
    parameters: dict[str, Any] = {}
    for each in found.sets:
        parameters |= each.parameters
        for name, given in each.classes.items():
            classes[name] |= given
    named = {"environment": found.environment} if found.environment else {}
    return {**named, "classes": classes, "parameters": parameters}
