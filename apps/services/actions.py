from collections.abc import Sequence

from django.utils import timezone

from apps.agents.models import Host
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.core.errors import Conflict
from apps.services.models import HostReport, Ruling, Service, orders_topic
from apps.services.reconcile import reconcile_host


def approve(service: Service, *, actor: Actor) -> Ruling:
    """Lists what its host has under this name now, whatever the token."""
    return _rule(service, Ruling.Decision.APPROVED, "service.approve", actor)


def approved_with(services: Sequence[Service]) -> list[Service]:
    """These and their namesakes, but for one whose change waits: that needs an approval of its own."""
    keys, names = {each.pk for each in services}, {(each.host_id, each.name_key) for each in services}
    nearby = Service.objects.filter(host__in={host for host, _ in names}, name_key__in={name for _, name in names})
    return [
        each
        for each in nearby.select_related("host")
        if (each.host_id, each.name_key) in names and (each.pk in keys or each.last_allowed is None)
    ]


def evict(service: Service, *, actor: Actor) -> Ruling:
    """Takes this name off its host's part of the catalog at once. An absent agent learns of it when it returns."""
    return _rule(service, Ruling.Decision.EVICTED, "service.evict", actor)


@writing()
def _rule(service: Service, decision: Ruling.Decision, action: str, actor: Actor) -> Ruling:
    actor.require(Role.OPERATOR)
    decided = {"name": service.name, "decision": decision, "decided_by": actor.name, "decided_at": timezone.now()}
    decided["index"] = touch(orders_topic(service.host_id))
    approved = approved_with([service]) if decision == Ruling.Decision.APPROVED else []
    decided["definitions"] = sorted(row.definition_digest for row in approved)
    decided["tokenless_files"] = any(row.is_tokenless_file for row in approved)
    ruling, _ = Ruling.objects.update_or_create(host=service.host, name_key=service.name_key, defaults=decided)
    audit.record(actor, action, service.name, host=service.host.name)
    reconcile_host(service.host_id)
    return ruling


@writing()
def lift(ruling: Ruling, *, actor: Actor) -> None:
    """Afterwards tokens decide again. What was approved stays listed, as unauthorized if its token is no good."""
    actor.require(Role.OPERATOR)
    audit.record(actor, "service.lift", ruling.name, host=ruling.host.name, was=ruling.decision)
    ruling.delete()
    reconcile_host(ruling.host_id)


@writing()
def sync_now(host: Host, *, actor: Actor) -> None:
    """Has the agent read its files again and report in full. The order stays until such a report arrives."""
    actor.require(Role.OPERATOR)
    if host.own_agent() is None:
        raise Conflict(f"{host} has no agent to ask. Join it again with a new token.")
    HostReport.objects.filter(host=host).update(reload_order=touch(orders_topic(host.pk)))
    audit.record(actor, "host.sync", host, host=host.name)
    reconcile_host(host.pk)
