from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.db.models import QuerySet
from django.template.defaultfilters import filesizeformat
from django.urls import reverse

from apps.agents.cells import host_cell
from apps.core import clocks, sight
from apps.core.actor import Role
from apps.core.pages.cells import Badge, Button, Link, Prose
from apps.core.pages.lists import BulkAction, Column, ListPage
from apps.puppet.models import Node, UnreadableReport, WaitingReport
from apps.puppet.reports import unreadable
from apps.puppet.reports.filters import NodeFilters, UnreadableFilters
from apps.puppet.reports.split import split

LONG_WAIT_SECONDS = 60
_TRUST = [
    "report_include_system_store = true",
    "# A PEM file with the CA of this server's certificate, even a public one",
    "ssl_trust_store = /etc/puppetlabs/puppet/trimtab-ca.pem",
]


class NodeList(ListPage):
    template_name = "puppet/nodes.html"
    title = "Puppet"
    section = "puppet"
    intro = "Each node as its newest report left it. A failed compile is a failed run, even if a cached catalog ran."
    filters = NodeFilters
    columns = [
        Column("Host", lambda node: host_cell(node.host), "agent__host__name"),
        Column("State", lambda node: Badge(node.state), "state"),
        Column("Last report", lambda node: node.agent.last_seen, "agent__last_seen"),
        Column("Ran in", lambda node: node.last_run.environment, "last_run__environment"),
        Column("Run", lambda node: Link(str(node.last_run_id), node.last_run.get_absolute_url())),
        Column("Events", lambda node: node.last_run.tally),
        Column("Problem", lambda node: Prose(node.last_run.summary or node.facter_error)),
    ]
    empty = "No reports yet."
    empty_hint = "Make a token that may post reports, and add this to Puppet Server's settings:"

    @property
    def empty_command(self) -> str:  # type: ignore[override]
        url = urlsplit(settings.PUBLIC_URL)
        lines = [
            "# puppet.conf",
            "[server]",
            "reports = store, http",
            f"reporturl = {url.scheme}://puppet:TOKEN@{url.netloc}{reverse('api:puppet-reports')}",
            *(_TRUST if url.scheme == "https" else []),
            "",
            "# conf.d/puppetserver.conf",
            "http-client: { connect-timeout-milliseconds: 5000, idle-timeout-milliseconds: 15000 }",
        ]
        return "\n".join(lines)

    def rows(self) -> QuerySet:
        return Node.objects.in_service().with_state().order_by("agent__host__name")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {
            "split": split(is_blind=bool(sight.why_blind())),
            "unreadable": UnreadableReport.objects.count(),
            "waiting": WaitingReport.objects.filter(heard__lt=clocks.listened() - LONG_WAIT_SECONDS).count(),
        }


class UnreadableList(ListPage):
    title = "Unreadable Puppet reports"
    section = "puppet"
    intro = f"Posts that gave no run. The newest {unreadable.MOST_KEPT} are kept, for {unreadable.KEPT_FOR.days} days."
    queryset = UnreadableReport.objects.all()
    filters = UnreadableFilters
    columns = [
        Column("Received", lambda post: post.received_at, "received_at"),
        Column("Node", lambda post: post.node, "node"),
        Column("Reason", lambda post: Prose(post.reason), "reason"),
        Column("Size", lambda post: filesizeformat(post.size), "size"),
        Column("Posted by", lambda post: post.sender, "sender"),
    ]
    bulk_actions = [BulkAction("Dismiss", unreadable.dismiss, Role.OPERATOR, "Delete the ticked reports?")]
    empty = "Every report could be read."

    def buttons(self, row: UnreadableReport) -> Sequence[Button]:
        url = reverse("api:puppet-unreadable-body", args=[row.pk])
        return [Button("Download", url, Role.OPERATOR, method="get")] if row.has_body else []
