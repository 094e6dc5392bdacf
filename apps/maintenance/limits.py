"""What a maintenance cannot do in the systems that Trimtab only watches, and how to do it there."""

import shlex
from typing import NamedTuple

from apps.agents.models import Agent


class Limit(NamedTuple):
    text: str
    where: str  # to run the commands
    begin: str
    end: str

    def for_agent(self, agent: Agent) -> "Limit":
        name = shlex.quote(agent.name)
        return self._replace(begin=self.begin.format(name=name), end=self.end.format(name=name))


LIMITS: dict[str, Limit] = {
    Agent.Kind.CONSUL: Limit(
        "Consul goes on serving the services that are registered there",
        "on the host, with a token that may write its node",
        "consul maint -enable",
        "consul maint -disable",
    ),
    Agent.Kind.OPENSTACK: Limit(
        "Nova goes on placing servers",
        "as an admin of the cloud",
        "openstack compute service set --disable {name} nova-compute",
        "openstack compute service set --enable {name} nova-compute",
    ),
    Agent.Kind.PUPPET: Limit(
        "Puppet's runs go on", "as root on the host", "puppet agent --disable maintenance", "puppet agent --enable"
    ),
}
