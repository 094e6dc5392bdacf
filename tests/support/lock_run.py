"""Does harm to whoever holds a lock, while others wait for it and write. The history says what came of it."""

import contextlib
import signal
import threading
import time

from tests.support.lock_history import History
from tests.support.lockers import LEDGER, LOCK, NOTES, Locker, Scribe, words_in
from tests.support.network import Wire
from tests.support.waiting import until

FAULTS = ("partition", "agent killed", "server killed")
WIDER_FAULTS = ("connections cut", "holder hangs", "server frozen", "host dies")


class LockRun:
    def __init__(self, server, agents=3, lockers=2):
        """`lockers` is for each agent."""
        self.server, self.history = server, History()
        self._agents, self._lockers = agents, lockers
        self._clinging = threading.Event()
        self._wires, self.lockers, self.scribes = {}, [], []
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        for _ in range(self._agents):
            wire = self._stack.enter_context(Wire(self.server.port))
            agent = self.server.agent(url=wire.url)
            self._wires[agent] = wire
            names = [f"{agent.name}/{number}" for number in range(self._lockers)]
            self.lockers += [Locker(agent, name, self.history, self._clinging) for name in names]
            self.scribes.append(Scribe(agent, agent.name, self.history))
        self._stack.callback(self._tell_to_stop)
        for caller in self._callers:
            caller.start()
        self._wait_for_progress()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def _callers(self):
        return [*self.lockers, *self.scribes]

    def inflict(self, fault):
        """Returns the holder that it struck, and the seconds until the lock had a holder again."""
        self._clinging.set()
        holder = until(lambda: next((each for each in self.lockers if each.is_clinging), None), "a holder")
        began, holds = time.monotonic(), len(self.history.holds)

        def wait_for_next_holder():
            """A second holder beside the first counts too, so that the history shows it."""
            until(
                lambda: any(
                    each.is_clinging and (each is not holder or len(self.history.holds) > holds)
                    for each in self.lockers
                ),
                f"the next holder after: {fault}",
            )

        getattr(self, "_" + fault.replace(" ", "_"))(holder, wait_for_next_holder)
        seconds = time.monotonic() - began
        self._clinging.clear()
        self._wake_holder()
        self._wait_for_progress()
        return holder, seconds

    def _partition(self, holder, wait):
        turns = self.scribes[0].successes + 7  # by then the holder's read has been parked for some seconds
        until(lambda: self.scribes[0].successes >= turns, "more writes")
        self._wires[holder.agent].stall()
        wait()
        self._wires[holder.agent].mend()

    def _connections_cut(self, holder, wait):
        self._wires[holder.agent].cut()
        wait()
        self._wires[holder.agent].mend()

    def _agent_killed(self, holder, wait):
        holder.agent.process.kill()
        holder.agent.start()
        wait()

    def _host_dies(self, holder, wait):
        holder.agent.process.kill()
        wait()
        holder.agent.start()

    def _holder_hangs(self, holder, wait):
        holder.hangs = True
        self._wake_holder()
        wait()

    def _server_killed(self, holder, wait):
        for process in (self.server.web, self.server.worker):
            process.kill()
        self._wait_until_told(holder)
        self.server.worker.start()
        self.server.start_web()
        wait()

    def _server_frozen(self, holder, wait):
        self.server.web.send(signal.SIGSTOP)
        self._wait_until_told(holder)
        self.server.web.send(signal.SIGCONT)
        wait()

    def _wait_until_told(self, holder):
        until(lambda: not holder.is_clinging, "the holder's read to fail")

    def _wake_holder(self):
        """A plain write leaves the holder as it is."""
        until(lambda: self.server.call("PUT", LOCK, content=str(time.monotonic())).is_success, "a write")

    def _wait_for_progress(self):
        def releases():
            return sum(each.successes for each in self.lockers)

        goals, goal = {each: each.successes + 1 for each in self.scribes}, releases() + 5
        until(lambda: releases() >= goal and all(each.successes >= goals[each] for each in goals), "every caller")

    def _tell_to_stop(self):
        for caller in self._callers:
            caller.stopping.set()

    def finish(self):
        """Stops the callers, and returns all that is wrong with the history."""
        self._tell_to_stop()
        until(lambda: not any(each.is_alive() for each in self._callers), "the callers to stop")
        keys = [key.rpartition("/")[2] for key in self.server.read(f"{NOTES}?keys&consistent")]
        (ledger,) = self.server.read(f"{LEDGER}?consistent")
        wrong = [f"wrong answer: {answer}" for each in self._callers for answer in each.wrong_answers]
        return self.history.faults(keys, words_in(ledger)) + wrong
