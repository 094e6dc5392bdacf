"""The server's side of a Puppet site in one process, on a clock that the test moves."""

from datetime import timedelta

from django.test import Client

from apps.agents.models import Host
from apps.findings.models import Finding
from apps.puppet import tasks
from apps.puppet.models import Node
from tests.support.puppet_reports import NODE, basic, report
from tests.support.rows import make_token

ROUTE = "/api/v1/puppet/reports"
INTERVAL = 1800


class PuppetSite:
    def __init__(self, clock):
        self.clock, self.client = clock, Client(headers=basic(make_token(puppet="reports").secret))

    def post(self, body, route=ROUTE):
        self.clock.advance(1)
        return self.client.post(route, body, content_type="application/x-yaml; charset=UTF-8")

    def send(self, body):
        assert self.post(body).status_code == 202
        tasks.read_reports()

    def dated(self, name="unchanged", ago=0, **fields):
        return report(name, time=(self.clock.now - timedelta(seconds=ago)).isoformat(), **fields)

    def run(self, name="unchanged", ago=0, **fields):
        self.send(self.dated(name, ago, **fields))

    def wait(self, seconds=0, *, server_is_down=False):
        (self.clock.advance_deaf if server_is_down else self.clock.advance)(seconds)
        tasks.watch_nodes()

    def host(self, name=NODE):
        return Host.objects.in_service().with_status().get(name=name)

    def state(self, name=NODE):
        return Node.objects.in_service().with_state().get(agent__name=name).state

    def findings(self):
        return sorted(Finding.objects.open().values_list("kind", "host"))
