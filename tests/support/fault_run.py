"""Kills each part of a cluster in turn under steady writes, and then says what has been lost."""

import contextlib
import random
import time

from tests.support.compute import upload
from tests.support.network import Wire
from tests.support.waiting import until
from tests.support.writers import Alarms, Instances, Policies, Services

FAULTS = ("web", "worker", "beat", "agent", "redis", "postgres", "cut")
WIDER_FAULTS = ("both webs", "both workers", "both beats")
PATIENCE = 240  # on a busy machine, a dozen processes queue for the write lock
HYPERVISOR = ("--libvirt", "simulated://?vcpus=4096&memory_mb=1000000&disk_gb=100000", "--allow-plain-http")


class FaultRun:
    """The seed fixes the order of faults, their victims and lengths, and each writer's choices, but not the timing."""

    def __init__(self, cluster, seed, agents=2):
        self.cluster, self.seed, self.random = cluster, seed, random.Random(seed)
        self._agents, self._wires, self.writers = agents, {}, []
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        cluster = self.cluster
        for number in range(self._agents):
            wire = self._stack.enter_context(Wire(cluster.port))
            agent = cluster.new_agent(*HYPERVISOR, name=f"hv{number}", url=wire.url, hypervisor=True)
            self._wires[agent] = wire
            agent.process.start()
        image = upload(cluster)

        def have_reported():
            return sum(bool(row["vcpus"]["limit"]) for row in cluster.rows("hypervisors")) == self._agents

        until(have_reported, "the hypervisors", PATIENCE)
        self.writers = [Policies(cluster, self.seed), Instances(cluster, image, self.seed), Alarms(cluster, self.seed)]
        self.writers += [Services(cluster, agent, self.seed) for agent in cluster.agents]
        self._stack.callback(self._stop_writers)
        for writer in self.writers:
            writer.start()
        self._wait_for_each("acknowledged", 1)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def in_seeded_order(self, faults):
        return self.random.sample(faults, len(faults))

    def inflict(self, fault):
        """Returns the seconds from its end until every writer had been acknowledged again."""
        with self._suffering(fault):
            self._wait_for_each("attempts", self.random.randint(1, 2))
        ended = time.monotonic()
        self._wait_for_each("acknowledged", 1)
        return time.monotonic() - ended

    def _suffering(self, fault):
        cluster, kind = self.cluster, fault.removeprefix("both ").removesuffix("s")
        if fault in ("redis", "postgres"):
            return self._without_store(getattr(cluster, fault))
        if fault == "cut":
            return self._cut_off(self.random.choice(cluster.agents))
        webs, agents = [each.web for each in cluster.webs], [each.process for each in cluster.agents]
        processes = {"web": webs, "worker": cluster.workers, "beat": cluster.beats, "agent": agents}[kind]
        return self._without(processes if fault in WIDER_FAULTS else [self.random.choice(processes)])

    @contextlib.contextmanager
    def _without(self, processes):
        for process in processes:
            assert process.running, f"it ended by itself: {process.output()[-3000:]}"
            process.kill()
        yield
        for process in processes:
            process.start()
        for web in self.cluster.webs:
            web.wait_until_up()

    @contextlib.contextmanager
    def _without_store(self, server):
        server.kill()
        yield
        server.start_again()

    @contextlib.contextmanager
    def _cut_off(self, agent):
        """Until the mail about its silence has come."""
        earlier = len(self.cluster.mails())
        self._wires[agent].cut()
        yield

        def is_mailed():
            mails = self.cluster.mails()[earlier:]
            return any(state == "CRITICAL" and f"Silent agent: {agent.name}" in findings for state, findings in mails)

        until(is_mailed, f"the mail that {agent.name} is silent", PATIENCE)
        self._wires[agent].mend()

    def _wait_for_each(self, count, more):
        goals = {writer: getattr(writer, count) + more for writer in self.writers}

        def have_reached():
            assert not (wrong := [answer for writer in goals for answer in writer.wrong_answers]), wrong
            return all(getattr(writer, count) >= goal for writer, goal in goals.items())

        until(have_reached, f"more {count} of every writer", PATIENCE)

    def _stop_writers(self):
        for writer in self.writers:
            writer.stopping.set()
        for writer in self.writers:
            writer.join()

    def settle(self, seconds=PATIENCE):
        """Ends the writes, and returns the problems that are left after this long. Nothing is done to help."""
        self._stop_writers()
        deadline = time.monotonic() + seconds
        until(lambda: not self._problems() or time.monotonic() > deadline, seconds=2 * PATIENCE, pause=1)
        wrong_answers = [f"wrong answer: {answer}" for writer in self.writers for answer in writer.wrong_answers]
        return self._last_problems + wrong_answers

    def _problems(self):
        cluster, found = self.cluster, []
        for writer in self.writers:
            writer.finish()
            found += writer.problems()
        found += [f"not converged: {finding['cause']}" for finding in cluster.findings()]
        found += [f"not converged: {each.log.name} ended" for each in cluster.processes if not each.running]
        if not cluster.is_healthy("/healthz/full"):
            found.append("not converged: /healthz/full fails")
        # With two of each, the other would hide one that hangs.
        if cluster.workers_listening() < len(cluster.workers):
            found.append("not converged: a worker does not listen to the broker")
        if not found and cluster.silent_beats():
            found.append("not converged: a beat sends nothing")
        self._last_problems = found
        return found
