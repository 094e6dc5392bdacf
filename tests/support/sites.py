"""The server's side of runs in one process, with stand-ins for agents that run when they are told to."""

import time
import uuid

from apps.agents.models import Agent, Host
from apps.core import clocks
from apps.core.actor import SYSTEM
from apps.environments.actions.rollouts import push
from apps.environments.classification import membership
from apps.environments.drift import reports as drift_reports
from apps.environments.rollouts import progress
from apps.environments.runs import catalogs, deadlines, orders, reports
from tests.support.rows import make_agent
from trimtab_agent.shared import runs
from trimtab_agent.shared.abilities import ABILITIES
from trimtab_agent.shared.drift import Difference, DriftReport


def motd(text):
    return {"site.yaml": f"resources:\n  - {{type: file, path: /etc/motd, content: {text}}}\n".encode()}


def event(status="changed", change="intentional", path="/etc/motd", **fields):
    return runs.Event("file", path, "content", status, change, **fields)


class StandIn:
    def __init__(self, host, environment=None, **join):
        self.agent = make_agent(host, environment, **join)
        self.facts, self.trials, self.seen, self.applied = {}, {}, -1, []
        self.abilities = ABILITIES
        self.events = lambda resources: ()
        reports.take_state(self.agent, runs.ConfigState())

    @property
    def host(self):
        return Host.objects.get(pk=self.agent.host_id)

    def is_due(self):
        given = orders.as_sent(self.agent.host_id)
        return given.run > self.seen and not given.paused

    def ask(self, hint=""):
        assignment = catalogs.assign(self.agent, runs.AssignmentAsk(hint))
        while True:
            answer = catalogs.catalog(
                self.agent,
                runs.CatalogAsk(assignment.environment, assignment.rollout, self.facts, self.trials, self.abilities),
            )
            if (answer.assignment.environment, answer.assignment.rollout) == (
                assignment.environment,
                assignment.rollout,
            ):
                return answer
            assignment = answer.assignment

    def run(self, **fields):
        answer = self.ask()
        given = answer.assignment
        self.seen, noop = given.orders.run, fields.pop("noop", given.orders.noop)
        if not given.rollout:
            return
        if not noop:
            self.applied += [getattr(each, "content", each.path) for each in answer.resources]
        events = tuple(self.events(answer.resources))
        known = {"environment": given.environment, "rollout": given.rollout, "order": self.seen, "error": answer.error}
        self.report(events, **known | fields, noop=noop)

    def report(self, events=(), **fields):
        times = {"id": uuid.uuid4(), "started": time.time(), "finished": time.time(), "trigger": "order"}
        reports.take_run(self.agent, runs.RunReport(counts=runs.count(events), events=events, **times | fields))

    def drift(self, *events, **fields):
        differences = tuple(Difference(each.path, (each,)) for each in events)
        known = {"environment": self.host.environment.name, "count": len(events), "differences": differences}
        drift_reports.take_in(self.agent, DriftReport(**known | fields))


class Site:
    def __init__(self, clock):
        self.clock, self.hosts = clock, []

    def add(self, count=1, environment="prod", **join):
        added = [StandIn(f"host-{len(self.hosts) + number:02}", environment, **join) for number in range(count)]
        self.hosts += added
        for host in added:
            host.run()
        return added

    def push(self, files, environment="prod"):
        return push(environment, motd(files) if isinstance(files, str) else files, actor=SYSTEM)[0]

    def step(self, seconds=11):
        """The hosts that are due run, time passes with heartbeats, and the server's jobs have their turn."""
        ran = [host for host in self.hosts if host.is_due()]
        for host in ran:
            host.run()
        self.clock.advance(seconds)
        Agent.objects.filter(liveness="alive").update(heard=clocks.listened())
        self.tend()
        return len(ran)

    def tend(self):
        membership.follow_changes()
        progress.advance_all()
        deadlines.check_deadlines()

    def settle(self):
        while self.step() or self.step():
            pass

    def holding(self):
        return [host.applied[-1] if host.applied else None for host in self.hosts]
