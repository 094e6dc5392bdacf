"""Runs child processes, restarts those that die, and stops them all together."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

KILL_AFTER_SECONDS = 15
LONGEST_RESTART_DELAY = 30
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


def end_with_parent(number: int = signal.SIGTERM) -> None:
    """So that even `kill -9` of the parent leaves no child behind on the port."""
    _prctl(_PR_SET_PDEATHSIG, number)


@dataclass
class Child:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    is_agent: bool = False
    restart: bool = True
    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0
    restart_at: float = 0
    delay: float = 0

    def start(self) -> None:
        # In its own session, so that Ctrl-C reaches the supervisor alone and the stop has an order.
        self.process = subprocess.Popen(
            self.command,
            env={**os.environ, **self.environment},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=end_with_parent,
        )
        self.started_at = time.monotonic()


class Supervisor:
    def __init__(self) -> None:
        self._children: list[Child] = []
        self.stopping = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._ask_to_stop)

    def _ask_to_stop(self, *_: object) -> None:
        self.stopping = True

    def start(self, child: Child) -> Child:
        self._children.append(child)
        child.start()
        return child

    def run_until(self, done: Callable[[], object] = lambda: False, seconds: float | None = None) -> bool:
        """Looks after the children until `done`. Returns False if told to stop first, or the time is up."""
        began = time.monotonic()
        while not self.stopping and (seconds is None or time.monotonic() - began < seconds):
            if done():
                return True
            for child in self._children:
                self._tend(child)
            time.sleep(0.1)
        return False

    def stop(self) -> None:
        """Agents first, while the server can still hear their goodbye."""
        for agents in (True, False):
            wave = [child.process for child in self._children if child.process and child.is_agent == agents]
            for process in wave:
                process.terminate()
            for process in wave:
                try:
                    process.wait(KILL_AFTER_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()

    def _tend(self, child: Child) -> None:
        now = time.monotonic()
        if child.process is None:
            if child.restart and now >= child.restart_at:
                child.start()
            return
        code = child.process.poll()
        if code is None:
            return
        child.process = None
        # An agent ends with EX_CONFIG when only a person can help, for instance once it is revoked.
        child.restart = child.restart and not (code == os.EX_CONFIG and child.is_agent)
        child.delay = min(2 * child.delay or 0.5, LONGEST_RESTART_DELAY) if now - child.started_at < 10 else 0.5
        child.restart_at = now + child.delay
        how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
        then = f"restarting it in {child.delay:g} s" if child.restart else "leaving it stopped"
        print(f"trimtab: {child.name} {how}; {then}.", file=sys.stderr, flush=True)
