"""Takes a host out of service for planned work, and puts it back.

The host's row holds the maintenance, and each app reads it there. The catalog and the agent's orders change in the same
write, so a caller that has its answer can go ahead.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.agents import watched
from apps.agents.models import Host, Maintenance
from apps.core import audit
from apps.core.actor import SYSTEM, Actor, Role
from apps.core.changes import for_each_under_lock, touch, writing
from apps.core.errors import Conflict
from apps.environments.rollouts import progress
from apps.environments.runs import orders
from apps.findings import actions as findings
from apps.services.models import orders_topic
from apps.services.reconcile import reconcile_host

MAINTENANCE_TOPIC = "maintenance"
USUAL, LONGEST = timedelta(hours=2), timedelta(days=366)


@writing()
def set_maintenance(host: Host, *, actor: Actor, until: datetime, reason: str = "") -> None:
    """Begins one, or moves the end of the present one. That keeps its reason, unless another is given."""
    actor.require(Role.OPERATOR)
    now = timezone.now()
    if not now < until <= now + LONGEST:
        problem = "This time has passed." if until <= now else f"A maintenance lasts at most {LONGEST.days} days."
        raise ValidationError({"until": problem})
    host.refresh_from_db()
    if host.retired_at:
        raise Conflict(f"{host} has been retired.")
    if (present := host.maintenance) is None:
        _begin(host, Maintenance(now, until, reason, actor.name), actor)
    elif (wanted := replace(present, until=until, reason=reason or present.reason)) != present:
        _store(host, replace(wanted, by=actor.name))
        change = {"from": present.until, "to": until}
        audit.record(actor, "host.change-maintenance", host, host=host.name, until=change, reason=wanted.reason)


def begin_usual(host: Host, *, actor: Actor) -> None:
    """For the rows that are ticked in a list."""
    set_maintenance(host, actor=actor, until=timezone.now() + USUAL)


def _begin(host: Host, maintenance: Maintenance, actor: Actor) -> None:
    progress.judge_host(host)  # first: the maintenance will hide what a revision has just done to it
    _store(host, maintenance)
    findings.note_maintenance(host.name, str(maintenance), actor=actor)
    audit.record(actor, "host.maintenance", host, host=host.name, until=maintenance.until, reason=maintenance.reason)


@writing()
def end_maintenance(host: Host, *, actor: Actor) -> None:
    actor.require(Role.OPERATOR)
    host.refresh_from_db()
    if (ended := host.maintenance) is None:
        return
    findings.note_end_of_maintenance(host.name, actor=actor)  # first, while it can tell what the maintenance held
    _store(host, None)
    orders.order_runs([host.pk])
    progress.watch_again(host)
    audit.record(actor, "host.end-maintenance", host, host=host.name, since=ended.since, reason=ended.reason)
    watched.retire_if_abandoned(host, "It left the watched system during its maintenance.")


def end_those_due() -> None:
    """An end is a date that someone typed, so it follows the wall clock."""
    due = Host.objects.in_maintenance().filter(maintenance_until__lte=timezone.now())
    for_each_under_lock(due, lambda host: end_maintenance(host, actor=SYSTEM))


def _store(host: Host, maintenance: Maintenance | None) -> None:
    host.store_maintenance(maintenance)
    touch(host.topic, MAINTENANCE_TOPIC, orders_topic(host.pk))
    reconcile_host(host.pk)
    orders.announce([host.pk])
