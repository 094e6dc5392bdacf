from collections.abc import Iterator
from typing import Any

from django.shortcuts import get_object_or_404

from apps.agents.models import Host
from apps.core.actor import Role
from apps.core.extensions import HostCard
from apps.core.models import AuditEntry
from apps.core.pages.cells import Badge, Button, Code, Link
from apps.core.pages.lists import BulkAction, Column, ListPage
from apps.core.timeline.actions import describe
from apps.findings.models import Finding
from apps.findings.views import ShowsFindings
from apps.services.external import actions
from apps.services.external.api import ExternalNodeFilters
from apps.services.external.health import remove_button
from apps.services.external.models import ExternalNode

NAMES_SHOWN = 8
MOST_ROWS = 100
HISTORY_LENGTH = 10


def _service_names(node: ExternalNode) -> list[str]:
    names = list(dict.fromkeys(row.name for row in node.services.all()))
    return names[:NAMES_SHOWN] + ([f"{len(names) - NAMES_SHOWN} more"] if len(names) > NAMES_SHOWN else [])


class ExternalNodeList(ListPage):
    title = "External nodes"
    section = "external-nodes"
    intro = "In the catalog as a caller registered them. They have no agent, so Trimtab does not check them."
    queryset = ExternalNode.objects.whole()
    filters = ExternalNodeFilters
    columns = [
        Column("Node", lambda node: Link(node.name, node.get_absolute_url()), "name_key"),
        Column("Health", lambda node: Badge(node.status)),
        Column("Address", lambda node: Code(node.address), "address"),
        Column("Services", _service_names),
        Column("Registered", lambda node: node.registered_at, "registered_at"),
        Column("By", lambda node: node.registered_by, "registered_by"),
    ]
    bulk_actions = [BulkAction("Remove", actions.remove, Role.OPERATOR, "Remove these external nodes?")]
    empty = "No external nodes."
    empty_hint = "Register something that cannot run an agent, such as a hosted database:"
    hint_role = Role.VIEWER  # it takes a token's policy, and no role
    empty_command = (
        'curl -X PUT -H "X-Consul-Token: $TOKEN" -d \'{"Node": "db", "Address": "db.example.org", '
        '"Service": {"Service": "postgres", "Port": 5432}}\' http://127.0.0.1:8500/v1/catalog/register'
    )

    def buttons(self, row: ExternalNode) -> list[Button]:
        return [remove_button(row)]


class ExternalNodePage(ShowsFindings):
    template_name = "services/external_node.html"
    section = "external-nodes"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        node = get_object_or_404(ExternalNode.objects.whole(), name_key=kwargs["name"].lower())
        self.title = node.name
        services = list(node.services.all())
        entries = AuditEntry.objects.filter(host=node.name, action__startswith="external-")
        entries = entries[:HISTORY_LENGTH] if self.actor.has(Role.OPERATOR) else entries.none()
        return super().get_context_data(
            node=node,
            host=node.host or Host.objects.known_as(node.name),
            services=services[:MOST_ROWS],
            more=len(services[MOST_ROWS:]),
            offered=[remove_button(node)],
            findings=Finding.objects.open().filter(host=node.host.name if node.host else node.name)[:MOST_ROWS],
            history=[(entry.at, describe(entry).text) for entry in entries],
        )


def host_cards(host: Host) -> Iterator[HostCard]:
    """A watched host is in the catalog under its external node, if at all."""
    names = [name.lower() for name in (host.name, *host.alias_names)]
    for node in ExternalNode.objects.filter(name_key__in=names):
        yield HostCard("about", "services/external_card.html", node)
