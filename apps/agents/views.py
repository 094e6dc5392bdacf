from django.conf import settings
from django.db.models import Model
from django.http import HttpResponse
from django.shortcuts import render

from apps.access.views import TAKE_OVER
from apps.agents import actions
from apps.agents.cells import host_cell
from apps.agents.filters import AgentFilters, JoinTokenFilters
from apps.agents.forms import HostForm, JoinTokenForm
from apps.agents.models import Agent, Host, JoinToken
from apps.core.actor import Role
from apps.core.pages.cells import Badge, Code
from apps.core.pages.editing import EditPage
from apps.core.pages.lists import BulkAction, Column, ListPage, NewLink
from trimtab_agent import __version__

JOIN_HOST = NewLink("Join a host", "join-token-new", Role.ADMIN)
NO_HOSTS = "No host has joined."
JOIN_HINT = "Make a join token, then run this on the host:"
JOIN_COMMAND = f"trimtab-agent run --server {settings.PUBLIC_URL} --data /var/lib/trimtab-agent --join SECRET"


class HostEdit(EditPage):
    noun = "host"
    section = "hosts"
    queryset = Host.objects.in_service()
    form_class = HostForm
    save_action = actions.save_host
    action_arguments = ("pin", "aliases")

    def back_url(self) -> str:
        return self.row.get_absolute_url()


class AgentList(ListPage):
    title = "Agents"
    section = "agents"
    intro = f"What reports on each host. An agent is behind if it is older than the server, which is {__version__}."
    queryset = Agent.objects.filter(revoked_at=None).select_related("host")
    filters = AgentFilters
    columns = [
        Column("Host", lambda agent: host_cell(agent.host), "host__name"),
        Column("State", lambda agent: Badge(agent.state), "liveness"),
        Column("Last seen", lambda agent: agent.last_seen, "last_seen"),
        Column("Kind", lambda agent: agent.kind, "kind"),
        Column("Version", lambda agent: agent.version, "version"),
        Column("Upgrade", lambda agent: Badge("behind") if agent.is_behind else ""),
        Column("ID", lambda agent: Code(str(agent.pk))),
    ]
    new = JOIN_HOST
    empty, empty_hint, empty_command = NO_HOSTS, JOIN_HINT, JOIN_COMMAND


class JoinTokenList(ListPage):
    title = "Join tokens"
    section = "join-tokens"
    role = Role.ADMIN
    intro = "Secrets that let agents join. Revoking one leaves the hosts that have joined."
    queryset = JoinToken.objects.select_related("environment", "owner")
    filters = JoinTokenFilters
    columns = [
        Column("Token", lambda token: token.description or f"No. {token.pk}", "description"),
        Column("State", lambda token: Badge(token.state)),
        Column("Environment", lambda token: token.environment or "not pinned", "environment__name"),
        Column("Host name", lambda token: token.name or "any", "name"),
        Column("Used", lambda token: f"{token.uses:,} of {token.max_uses:,}", "uses"),
        Column("Expires", lambda token: token.expires_at, "expires_at"),
        Column("By", lambda token: token.created_by, "created_by"),
        Column("Owner", lambda token: token.owner, "owner__username"),
    ]
    bulk_actions = [BulkAction("Revoke", actions.revoke_join_token, Role.ADMIN, "Revoke these join tokens?"), TAKE_OVER]
    new = JOIN_HOST
    empty = "No join tokens."
    empty_hint = "Press “Join a host” to make one."


class JoinTokenNew(EditPage):
    noun = "join token"
    section = "join-tokens"
    intro = "The next page gives the command to run on the host."
    queryset = JoinToken.objects.all()
    form_class = JoinTokenForm
    save_action = actions.create_join_token
    action_arguments = ("environment",)

    def saved(self, row: Model) -> HttpResponse:
        return render(self.request, "agents/new_join_token.html", {"view": self, "token": row})
