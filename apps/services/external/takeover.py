"""A host's new agent takes the place of the external node of its name. That is how a site moves over host by host.

It happens in the write that stores the agent's first report, so a service that both have is never missing.
"""

from collections.abc import Collection

from django.db.models import Exists, OuterRef, Q

from apps.agents.models import DEFAULT_ENVIRONMENT, Alias, Environment, Host
from apps.core import audit
from apps.core.actor import SYSTEM
from apps.core.changes import writing
from apps.services.external.listing import touch_node
from apps.services.external.models import ExternalNode, ExternalService
from apps.services.models import Service
from trimtab_agent.shared.catalog import ALL_SERVICES

_is_reported = Exists(Service.objects.filter(host=OuterRef("node__host"), name_key=OuterRef("name_key")))
_of_taken = ExternalService.objects.exclude(node__host=None)
_settled = _of_taken.filter(Q(_is_reported) | Q(node__host__retired_at__isnull=False))
_emptied = ExternalNode.objects.exclude(host=None).filter(services=None)
left_behind = _of_taken.filter(~_is_reported, node__host__retired_at=None)


def join_refusal(names: Collection[str], environment: str) -> str:
    """Or a join token for one environment could take a database out of another's templates, and have its name.

    A node that anyone with node:write could have made keeps no host out.
    """
    for node in ExternalNode.objects.listed().filter(name_key__in=[name.lower() for name in names], deployed=True):
        is_elsewhere = node.environment.lower() not in (DEFAULT_ENVIRONMENT, environment.lower())
        if is_elsewhere and Environment.objects.filter(name__iexact=node.environment).exists():
            return (
                f"The name {node} belongs to an external node of {node.environment}, and this host would join "
                f"{environment}. Use a join token for {node.environment} or another --name, or remove the node."
            )
    return ""


def take_over(hosts: Collection[Host]) -> None:
    if not hosts or not ExternalNode.objects.listed().exists():
        return
    by_name = {host.name.lower(): host for host in hosts}
    by_name |= {alias.name.lower(): alias.host for alias in Alias.objects.filter(host__in=hosts).select_related("host")}
    for node in ExternalNode.objects.listed().filter(name_key__in=by_name):
        touch_node(node, ALL_SERVICES)
        node.host = host = by_name[node.name_key]
        node.save(update_fields=["host"])
        node.checks.all().delete()
        lacking = list(left_behind.filter(node=node).values_list("service_id", flat=True))
        audit.record(SYSTEM, "external-node.take-over", node, host=host.name, left_behind=lacking)
    forget_settled()


def forget_settled() -> None:
    """A service is left behind only until the agent first has it, and a node is kept only for such services."""
    if _settled.exists() or _emptied.exists():
        with writing():
            _settled.delete()
            _emptied.delete()
