"""The audit log gets names and never values, which may be passwords."""

from datetime import datetime

from django.core.exceptions import ValidationError

from apps.access.models import PuppetJob
from apps.agents.models import Host
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import writing
from apps.core.validators import blaming
from apps.puppet.enc.classifier import classification_of
from apps.puppet.enc.syntax import as_mapping, environment_problem, validate_classes
from apps.puppet.models import ClassSet
from apps.puppet.permissions import require_job


@writing()
def save_class_set(row: ClassSet, *, actor: Actor) -> None:
    stored = None if row._state.adding else ClassSet.objects.get(pk=row.pk)
    for each in (row, stored or row):
        _require_reach(each, actor)
    row.classes = as_mapping(row.classes)
    with blaming("classes"):  # Django checks no value that it takes for empty, such as ""
        validate_classes(row.classes)
    row.full_clean()
    _require_usable_environment(row)
    audit.save(row, actor, host=row.host)


@writing()
def delete_class_set(row: ClassSet, *, actor: Actor) -> None:
    _require_reach(row, actor)
    audit.delete(row, actor, host=row.host)


@writing()
def note_cache_use(certname: str, answered_at: datetime, uses: int, was_current: bool, *, actor: Actor) -> None:
    require_job(actor, PuppetJob.ENC)
    host = Host.objects.known_as(certname)
    detail = {"answered_at": answered_at, "uses": uses, "was_current": was_current}
    audit.record(actor, "enc.cache-used", certname, host=host.name if host else "", **detail)


def _require_reach(row: ClassSet, actor: Actor) -> None:
    if row.environment:
        actor.require_deploy(row.environment.name)
    else:
        actor.require(Role.ADMIN)


def _require_usable_environment(row: ClassSet) -> None:
    if row.environment and (problem := environment_problem(row.environment.name)):
        raise ValidationError({"environment": problem})
    if row.host and (problem := classification_of(row.host).problem):
        raise ValidationError({"host": f"{problem} Move this host to another first."})
