from uuid import UUID

import msgspec
from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.access.models import Tenant
from apps.core import audit, clocks
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.core.errors import Conflict
from apps.hypervisors import evidence_store, orders
from apps.hypervisors.anti_entropy import reconcile
from apps.hypervisors.models import Hypervisor, SchedulerSettings
from apps.hypervisors.scheduler.evidence import operator
from apps.hypervisors.scheduler.settings import Settings
from apps.hypervisors.simulator.reader import read_settings
from apps.maintenance import actions as maintenance
from trimtab_agent.shared import guests
from trimtab_agent.shared.tree import BadInput


@writing()
def admit(hypervisor: Hypervisor, *, actor: Actor) -> None:
    """A hypervisor is sent tenants' images and user data, so this is for admins."""
    actor.require(Role.ADMIN)
    _set_admitted(hypervisor, True)
    audit.record(actor, "hypervisor.admit", hypervisor, host=hypervisor.name)


@writing()
def remove(hypervisor: Hypervisor, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    if count := hypervisor.instances.kept().count():
        raise Conflict(f"{hypervisor} still holds {count} of Trimtab's instances. Delete them, or retire the host.")
    _set_admitted(hypervisor, False)
    audit.record(actor, "hypervisor.remove", hypervisor, host=hypervisor.name)


def _set_admitted(hypervisor: Hypervisor, admitted: bool) -> None:
    hypervisor.refresh_from_db()
    hypervisor.admitted, hypervisor.state, hypervisor.reason = admitted, Hypervisor.State.HEALTHY, ""
    hypervisor.save(update_fields=["admitted", "state", "reason"])
    touch(hypervisor.topic, hypervisor.orders_topic)
    reconcile(hypervisor)


@writing()
def cordon(hypervisor: Hypervisor, *, actor: Actor, reason: str = "") -> None:
    """It gets no new instances and raises no finding of its own. It has no end, so it holds nothing else."""
    actor.require(Role.OPERATOR)
    said = f"Set by {actor.name}" + (f": {reason}" if reason else ".")
    values = {"state": Hypervisor.State.MAINTENANCE, "state_since": timezone.now(), "reason": said}
    Hypervisor.objects.filter(pk=hypervisor.pk).update(cordon=said, state_began=clocks.listened(), **values)
    touch(hypervisor.topic)
    audit.record(actor, "hypervisor.maintenance", hypervisor, host=hypervisor.name, reason=reason)


@writing()
def uncordon(hypervisor: Hypervisor, *, actor: Actor) -> None:
    actor.require(Role.OPERATOR)
    if Hypervisor.objects.filter(pk=hypervisor.pk).exclude(cordon="").update(cordon=""):
        touch(hypervisor.topic)
        audit.record(actor, "hypervisor.end-maintenance", hypervisor, host=hypervisor.name)


def begin_usual_maintenance(hypervisor: Hypervisor, *, actor: Actor) -> None:
    maintenance.begin_usual(hypervisor.host, actor=actor)


def end_maintenance(hypervisor: Hypervisor, *, actor: Actor) -> None:
    maintenance.end_maintenance(hypervisor.host, actor=actor)


@writing()
def probe(hypervisor: Hypervisor, *, actor: Actor) -> None:
    actor.require(Role.OPERATOR)
    if hypervisor.maintenance or not hypervisor.takes_orders:
        why = "is in maintenance" if hypervisor.maintenance else "is not reporting on its guests"
        raise Conflict(f"{hypervisor} {why}, so it gets no canary.")
    evidence_store.store(operator.probe_host(evidence_store.load(), hypervisor.name, clocks.listened()))
    audit.record(actor, "hypervisor.probe", hypervisor, host=hypervisor.name)


@writing()
def clear(hypervisor: Hypervisor, *, actor: Actor) -> None:
    actor.require(Role.OPERATOR)
    evidence_store.store(operator.clear_host(hypervisor.name, clocks.listened()))
    audit.record(actor, "hypervisor.clear", hypervisor, host=hypervisor.name)


@writing()
def clear_tenant(tenant: Tenant, *, actor: Actor) -> None:
    actor.require(Role.OPERATOR)
    evidence_store.store(operator.clear_tenant(tenant.name))
    audit.record(actor, "tenant.clear", tenant)


@writing()
def delete_stray(hypervisor: Hypervisor, guest_id: UUID, *, actor: Actor) -> None:
    actor.require(Role.OPERATOR)
    hypervisor.refresh_from_db()
    guest = hypervisor.stray(guest_id)
    if guest is None:
        raise Conflict(f"{hypervisor} has no such stray. Trimtab never touches a guest that it did not make.")
    orders.give(hypervisor.pk, guest.id, guests.DELETE)
    audit.record(actor, "guest.delete", guest.name, host=hypervisor.name, id=guest.id)


@writing()
def save_settings(document: bytes, *, actor: Actor, over: Settings | None = None) -> None:
    """Takes the JSON that `trimtab simulate --settings` does. What it leaves out is as in `over`, or the default."""
    actor.require(Role.ADMIN)
    try:
        chosen = msgspec.to_builtins(read_settings(document, over or Settings()))
    except BadInput as error:
        raise ValidationError(str(error)) from None
    defaults = msgspec.to_builtins(Settings())
    row = SchedulerSettings.objects.first() or SchedulerSettings.objects.create()  # so that the entry has both values
    row.changed = {name: value for name, value in chosen.items() if value != defaults[name]}
    audit.save(row, actor)
