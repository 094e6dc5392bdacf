from django.db.models import OuterRef, QuerySet

from apps.agents.liveness import Liveness
from apps.agents.models import Agent


def live_agent(host: str) -> QuerySet[Agent]:
    """A subquery, given the outer field that holds the host. Only Trimtab's own agent makes runs."""
    return Agent.objects.own().filter(host=OuterRef(host), liveness=Liveness.ALIVE)


def running_agent(host: str) -> QuerySet[Agent]:
    """One that has said goodbye counts as alive until it has missed its heartbeats, but will fetch nothing."""
    return live_agent(host).exclude(run__gt=0, session="")
