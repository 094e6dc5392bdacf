"""How an agent or a host leaves the fleet. The rows stay, for the history that points to them."""

from django.utils import timezone

from apps.agents.models import Agent, Host
from apps.core import audit
from apps.core.actor import Actor
from apps.core.changes import touch
from apps.findings.actions import end_quiet


def withdraw(agent: Agent, why: str) -> None:
    agent.revoked_at, agent.revoked_why, agent.session = timezone.now(), why, ""
    agent.save(update_fields=["revoked_at", "revoked_why", "session"])
    touch(agent.topic, agent.host.topic)


def retire(host: Host, actor: Actor, **detail: object) -> None:
    if Host.objects.filter(pk=host.pk, retired_at=None).update(retired_at=timezone.now()):
        for agent in host.agents.filter(revoked_at=None):
            withdraw(agent, f"{actor.name} retired its host")
        host.contenders.all().delete()
        host.aliases.all().delete()
        end_quiet(host.name, actor=actor)
        host.store_maintenance(None)
        touch(host.topic)
        audit.record(actor, "host.retire", host, host=host.name, **detail)
