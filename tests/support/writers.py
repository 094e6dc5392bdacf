"""Callers that write steadily to a cluster, remember what was acknowledged, and can say what has become of it."""

import contextlib
import itertools
import json
import random
import threading
from collections import defaultdict

import httpx

from trimtab_agent.hypervisor.simulated import FILE as SIMULATED_GUESTS


class Writer(threading.Thread):
    """`write` makes one attempt, and `problems` lists all that differs from what its callers were told."""

    pause = 0.4

    def __init__(self, cluster, label, seed):
        super().__init__(name=label, daemon=True)
        self.cluster, self.random = cluster, random.Random(f"{seed} {label}")
        self.attempts = self.acknowledged = 0
        self.wrong_answers = []
        self.stopping = threading.Event()
        self._numbers = itertools.count()

    def run(self):
        while not self.stopping.wait(self.random.uniform(0.5, 1.5) * self.pause):
            try:
                with contextlib.suppress(httpx.TransportError):
                    self.write()
            except Exception as error:
                self.wrong_answers.append(repr(error))
            self.attempts += 1

    def new_name(self):
        return f"{self.name}-{next(self._numbers):05}"

    def is_acknowledged(self, response):
        """An answer may say that the server is in trouble, but no write here deserves a refusal."""
        self.acknowledged += response.is_success
        if not response.is_success and response.status_code < 500:
            self.wrong_answers.append(f"{response.request.url.path}: {response.status_code} {response.text}")
        return response.is_success

    def post(self, route, body):
        return self.cluster.http.post(f"/api/v1/{route}/", json=body, headers=self.cluster.as_admin)

    def finish(self):
        """What a caller still does once the faults are over."""


class Policies(Writer):
    """Only the database holds these, so no agent can hide a loss by repairing it."""

    def __init__(self, cluster, seed):
        super().__init__(cluster, "policy", seed)
        self.made = set()

    def write(self):
        name = self.new_name()
        if self.is_acknowledged(self.post("policies", {"name": name, "rules": 'node "x" { policy = "read" }'})):
            self.made.add(name)

    def problems(self):
        return [
            f"lost write: {name}" for name in self.made - {row["name"] for row in self.cluster.all_rows("policies")}
        ]


class Services(Writer):
    """Registers and removes. A service whose last call was not acknowledged may end up either way."""

    def __init__(self, cluster, agent, seed):
        super().__init__(cluster, f"on-{agent.name}", seed)
        self.agent, self.present, self.removed = agent, [], set()

    def write(self):
        if self.random.random() < len(self.present) / 12:
            service = self.present.pop(self.random.randrange(len(self.present)))
            if self.is_acknowledged(self.agent.deregister(service)):
                self.removed.add(service)
        elif self.is_acknowledged(self.agent.register(self.name, ID=(service := self.new_name()))):
            self.present.append(service)

    def problems(self):
        held = {service for service in self.agent.services() if service.startswith(self.name)}
        found = []
        for listed in (set(web.passing(self.name)) for web in self.cluster.webs):
            found += [f"lost write: {service} is not listed" for service in set(self.present) - listed]
            found += [f"lost write: {service} is listed after its removal" for service in self.removed & listed]
            found += [f"not converged: agent and catalog differ on {service}" for service in held ^ listed]
        return found


class Instances(Writer):
    """Repeats a create under its key until it is acknowledged, and sometimes after."""

    pause = 1.0

    def __init__(self, cluster, image, seed):
        super().__init__(cluster, "vm", seed)
        self.image, self.unanswered = image, None
        self.ids, self.guests_run = defaultdict(set), defaultdict(set)

    def write(self):
        self._look_at_guests()
        repeats = self.ids and self.random.random() < 0.2
        name = self.unanswered = self.unanswered or (self.random.choice([*self.ids]) if repeats else self.new_name())
        request = {"name": name, "image": self.image, "vcpus": 1, "memory_mb": 32, "idempotency_key": name}
        if self.is_acknowledged(response := self.post("instances", request)):
            self.ids[name].add(response.json()["id"])
            self.unanswered = None

    def finish(self):
        if self.unanswered:
            self.write()

    def _look_at_guests(self):
        """On the hypervisors themselves, and all along, since the server would clear a second guest away."""
        guests = defaultdict(list)
        for agent in self.cluster.agents:
            with contextlib.suppress(FileNotFoundError):
                for guest in json.loads((agent.data / SIMULATED_GUESTS).read_text())["data"].values():
                    guests[guest["name"]].append((agent.name, guest["power"]))
                    if guest["power"] == "running":
                        self.guests_run[guest["name"]].add((agent.name, guest["id"]))
        return guests

    def problems(self):
        rows, guests = self.cluster.all_rows("instances"), self._look_at_guests()
        found = []
        for name, ids in self.ids.items():
            own = [row for row in rows if row["name"] == name]
            if len(ids) > 1 or len(own) > 1 or len(self.guests_run[name]) > 1:
                found.append(f"built twice: {name} is {ids}, and ran as {self.guests_run[name]}")
            elif {row["id"] for row in own} != ids:
                found.append(f"lost write: the instance {name}")
            elif own[0]["state"] != "running" or guests[name] != [(own[0]["host"], "running")]:
                found.append(f"not converged: {name} is {own[0]['state']} ({own[0]['reason']}), with {guests[name]}")
        return found


class Alarms(Writer):
    """Registers services that are down, and removes each once it has been mailed about. That is owed a mail too."""

    pause = 1.5

    def __init__(self, cluster, seed):
        super().__init__(cluster, "down", seed)
        self.raised, self.standing = [], {}

    def write(self):
        name, agent = self.new_name(), self.random.choice(self.cluster.agents)
        self.standing[name] = agent
        if self.is_acknowledged(agent.register(name, Check={"TTL": "1h", "Status": "critical"})):
            self.raised.append(name)
        self.finish()

    def finish(self):
        mails = self.cluster.mails()
        for name, agent in list(self.standing.items()):
            is_due = name not in self.raised or _states(mails, name)
            if is_due and agent.deregister(name).status_code in (200, 404):
                del self.standing[name]

    def problems(self):
        mails = self.cluster.mails()
        told = {name: _states(mails, name) for name in self.raised}
        return [
            f"lost alert: {name} was mailed as {states}"
            for name, states in told.items()
            if not {"CRITICAL", "WARNING"} & set(states) or "ENDED" not in states
        ]


def _states(mails, name):
    return [state for state, findings in mails if name in findings]
