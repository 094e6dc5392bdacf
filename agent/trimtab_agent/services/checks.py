"""Runs every check that may run, and no other."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

from trimtab_agent.services.probes import Prober
from trimtab_agent.services.store import Store
from trimtab_agent.shared.definitions import CheckDefinition
from trimtab_agent.shared.services import Status

log = logging.getLogger(__name__)
OUTPUT_SECONDS = 300.0  # how often a probe's output is taken up while its status stays the same
SOONEST_DEREGISTRATION = 60.0


@dataclass
class _Running:
    definition: CheckDefinition
    timers: dict[str, asyncio.TimerHandle | asyncio.Task[None]] = field(default_factory=dict)

    def stop(self, purpose: str) -> None:
        if timer := self.timers.pop(purpose, None):
            timer.cancel()


class CheckRunner:
    def __init__(self, store: Store, prober: Prober) -> None:
        self._store = store
        self._registry = store.registry
        self._prober = prober
        self._running: dict[str, _Running] = {}

    async def run(self) -> None:
        try:
            while True:
                self._store.checks_changed.clear()
                self._follow_registry()
                await self._store.checks_changed.wait()
        finally:
            for check_id in list(self._running):
                self._stop(check_id)

    def renew(self, check_id: str, status: Status, output: str) -> None:
        """A TTL check's update from its service."""
        if self._store.checks_changed.is_set():
            self._follow_registry()
        running = self._running[check_id]
        self._record(running, status, output, expires_at=time.time() + running.definition.ttl)
        self._expire_in(running, running.definition.ttl)

    def _is_wanted(self, definition: CheckDefinition) -> bool:
        return self._registry.has_check(definition) and self._registry.may_run(self._registry.checks[definition.id])

    def _follow_registry(self) -> None:
        for check_id, running in list(self._running.items()):
            if not self._is_wanted(running.definition):
                self._stop(check_id)
        for check_id, held in list(self._registry.checks.items()):
            definition = held.definition
            if check_id in self._running or definition.type == "maintenance" or not self._registry.may_run(held):
                continue
            running = self._running[check_id] = _Running(definition)
            if definition.type == "ttl":
                left = min(held.expires_at - time.time(), definition.ttl) if held.expires_at else definition.ttl
                self._registry.set_result(check_id, held.status, held.output, time.time() + left)
                self._expire_in(running, left)
            else:
                running.timers["probe"] = asyncio.create_task(self._keep_probing(running))
            self._watch_for_reaping(running, held.status)

    def _stop(self, check_id: str) -> None:
        running = self._running.pop(check_id)
        for purpose in list(running.timers):
            running.stop(purpose)

    def _expire_in(self, running: _Running, seconds: float) -> None:
        running.stop("ttl")
        output = f"TTL expired: no update within {running.definition.ttl:g} s"
        timer = asyncio.get_running_loop().call_later(seconds, self._record, running, "critical", output)
        running.timers["ttl"] = timer

    async def _keep_probing(self, running: _Running) -> None:
        last_status, output_due = None, 0.0
        while True:
            began = time.monotonic()
            try:
                status, output = await self._prober.probe(running.definition)
            except Exception as error:  # a check that stopped running would read as passing for good
                status, output = "critical", f"The agent could not run this check: {type(error).__name__}"
            held = self._registry.checks.get(running.definition.id)
            if status != last_status or began >= output_due or (held and held.status != status):
                self._record(running, status, output)
                last_status, output_due = status, began + OUTPUT_SECONDS
            await asyncio.sleep(running.definition.interval - (time.monotonic() - began))

    def _record(self, running: _Running, status: Status, output: str, expires_at: float = 0) -> None:
        if not self._is_wanted(running.definition):
            return
        check_id = running.definition.id
        before = self._registry.checks[check_id]
        self._registry.set_result(check_id, status, output, expires_at)
        if status != before.status:
            self._store.save_if_possible()
        if self._registry.checks[check_id].result() != before.result():
            self._store.sync_due.set()
        self._watch_for_reaping(running, status)

    def _watch_for_reaping(self, running: _Running, status: Status) -> None:
        definition = running.definition
        if status != "critical":
            running.stop("reap")
        elif definition.deregister_after and definition.service_id and "reap" not in running.timers:
            delay = max(definition.deregister_after, SOONEST_DEREGISTRATION)
            running.timers["reap"] = asyncio.get_running_loop().call_later(delay, self._reap, definition)

    def _reap(self, definition: CheckDefinition) -> None:
        if self._is_wanted(definition):
            log.warning("Removing the service %s: its check %s stayed critical.", definition.service_id, definition.id)
            with self._store.observed() as registry:
                registry.remove_service(definition.service_id)
