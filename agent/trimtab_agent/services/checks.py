"""Runs every check that may run, and no other. Trouble of the agent's own is never a check's result."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from trimtab_agent.runtime.waiting import wait_for
from trimtab_agent.services import impairments
from trimtab_agent.services.aliases import Aliases, NoEvidence, OutOfContact
from trimtab_agent.services.probes import NoResult, Prober, Result, is_out_of_files
from trimtab_agent.services.slots import Slots
from trimtab_agent.services.store import Store
from trimtab_agent.services.thresholds import Streak
from trimtab_agent.shared.definitions import CheckDefinition
from trimtab_agent.shared.services import Impairment, Status

log = logging.getLogger(__name__)
OUTPUT_SECONDS = 300.0  # how often a probe's output is taken up while its status stays the same
SOONEST_DEREGISTRATION = 60.0
ALIAS_REST_SECONDS = 0.02  # so that changes which come together cost each alias one look
# Delays are counted in ticks, so that a process which was frozen gets its chance to catch up.
TICK_SECONDS = 1.0
IMPAIRED_TICKS, UNPROVEN_TICKS, RECOVERED_TICKS = 5, 30, 10
UNPROVEN = "No recent result: the agent cannot run this check. See its finding agent.impaired."
OutputMask = Callable[[CheckDefinition, str], str]


@dataclass(eq=False)
class _Running:
    definition: CheckDefinition
    timers: dict[str, asyncio.TimerHandle | asyncio.Task[None]] = field(default_factory=dict)
    obstacle: Impairment | None = None  # why its last try gave no result
    ticks_delayed: int = 0

    def stop(self, purpose: str) -> None:
        if timer := self.timers.pop(purpose, None):
            timer.cancel()


class CheckRunner:
    def __init__(
        self,
        store: Store,
        prober: Prober,
        aliases: Aliases,
        is_sent: Callable[[str], bool],
        mask: OutputMask | None = None,
    ) -> None:
        self._store = store
        self._registry = store.registry
        self._prober = prober
        self._aliases = aliases
        self._is_sent = is_sent
        self._mask = mask
        self._slots = Slots(impairments.file_limit())
        self._changed = self._registry.follow(everything=True)
        self._running: dict[str, dict[str, _Running]] = {}  # by service ID, then check ID
        self._delayed: set[_Running] = set()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._watch_delays())
                while True:
                    self._store.checks_changed.clear()
                    self._follow_registry()
                    await self._store.checks_changed.wait()
        finally:
            for of_service in self._running.values():
                for running in of_service.values():
                    self._stop(running)

    def renew(self, check_id: str, status: Status, output: str) -> None:
        """A TTL check's update from its service."""
        self._follow_registry()
        held = self._registry.checks[check_id]
        running, ttl = self._running[held.service_id][check_id], held.definition.ttl
        self._record(running, status, output, expires_at=self._store.clock.now() + ttl)
        self._expire_in(running, ttl)
        if status != held.status:
            self._store.save_if_possible()

    def doubt_stored_results(self) -> None:
        """After a reboot or a long stop, what passed before may not even have been started."""
        for check_id, held in list(self._registry.checks.items()):
            if held.definition.interval or held.definition.type == "alias":
                self._registry.set_unproven(check_id, "No recent result: the agent has just started.")

    def _is_wanted(self, definition: CheckDefinition) -> bool:
        return self._registry.has_check(definition) and self._registry.may_run(self._registry.checks[definition.id])

    def _follow_registry(self) -> None:
        changed = sorted(self._changed)
        self._changed.clear()
        for service_id in changed:
            earlier, wanted = self._running.pop(service_id, {}), {}
            for check_id, running in earlier.items():
                if self._is_wanted(running.definition):
                    wanted[check_id] = running
                else:
                    self._stop(running)
            for check_id, held in self._registry.checks_of(service_id).items():
                if check_id not in wanted and held.definition.type != "maintenance" and self._registry.may_run(held):
                    wanted[check_id] = self._start(held.definition)
            if wanted:
                self._running[service_id] = wanted

    def _start(self, definition: CheckDefinition) -> _Running:
        running, held = _Running(definition), self._registry.checks[definition.id]
        if definition.type == "ttl":
            now = self._store.clock.now()
            left = min(held.expires_at - now, definition.ttl) if held.expires_at else definition.ttl
            self._registry.set_result(definition.id, held.status, held.output, now + left)
            self._expire_in(running, left, is_final=left <= 0)
            self._watch_for_reaping(running, held.status)
        else:
            keep = self._keep_following if definition.type == "alias" else self._keep_probing
            running.timers["probe"] = asyncio.create_task(keep(running))
        return running

    def _stop(self, running: _Running) -> None:
        self._delayed.discard(running)
        for purpose in list(running.timers):
            running.stop(purpose)

    def _expire_in(self, running: _Running, seconds: float, *, is_final: bool = False) -> None:
        running.stop("ttl")
        due = time.monotonic() + seconds
        running.timers["ttl"] = asyncio.get_running_loop().call_later(seconds, self._expire, running, due, is_final)

    def _expire(self, running: _Running, due: float, is_final: bool) -> None:
        """A renewal may be waiting for an agent that was frozen, or that could accept no connection."""
        ttl = running.definition.ttl
        if is_out_of_files():
            running.obstacle = impairments.out_of_files()
            self._delayed.add(running)
            self._expire_in(running, min(ttl, IMPAIRED_TICKS * TICK_SECONDS))
        elif not is_final and (running.obstacle or time.monotonic() - due > TICK_SECONDS):
            self._expire_in(running, min(ttl, UNPROVEN_TICKS * TICK_SECONDS), is_final=True)
        else:
            self._record(running, "critical", f"TTL expired: no update within {ttl:g} s")

    async def _keep_probing(self, running: _Running) -> None:
        definition, output_due, hung = running.definition, 0.0, False
        streak = Streak(definition)
        delay, period = self._slots.stagger(definition.interval)
        await asyncio.sleep(delay)
        while True:
            began = time.monotonic()
            result, output, hung = await self._probe(running, hung)
            held = self._registry.checks.get(definition.id)
            status = streak.status_after(result, held.status if held and not held.awaited else None)
            # While a threshold holds the status, the output that explains it stays too.
            if held and held.status == status and not held.awaited and (began < output_due or result != status):
                output = held.output
            else:
                output_due = began + OUTPUT_SECONDS
            self._record(running, status, output)
            await asyncio.sleep(period - (time.monotonic() - began))
            period = definition.interval

    async def _keep_following(self, running: _Running) -> None:
        """A short absence of the server, as for a restart, changes nothing."""
        alias, proven_at = running.definition, time.monotonic()
        while True:
            changed = self._aliases.next_change(alias)
            try:
                status, output, _ = await self._aliases.result(alias)
            except NoEvidence as lack:
                if not isinstance(lack, OutOfContact) or time.monotonic() - proven_at > UNPROVEN_TICKS * TICK_SECONDS:
                    self._mark_unproven(running, str(lack))
            except Exception as error:  # a check that stopped running would read as passing for good
                running.obstacle = impairments.probe_broke(error)
                self._delayed.add(running)
            else:
                proven_at = time.monotonic()
                self._record(running, status, output)
            await asyncio.sleep(ALIAS_REST_SECONDS)
            await wait_for(changed, TICK_SECONDS)

    async def _probe(self, running: _Running, hung_before: bool) -> Result:
        """Tries until there is a result."""
        failures = 0
        while True:
            self._delayed.add(running)
            try:
                async with self._slots.one(hung_before=hung_before):
                    if failures < 2:  # one failure may be a passing stall
                        self._delayed.discard(running)
                    return await self._prober.probe(running.definition)
            except NoResult as error:
                running.obstacle = error.impairment
            except Exception as error:  # a check that stopped running would read as passing for good
                running.obstacle = impairments.probe_broke(error)
            failures += 1
            self._delayed.add(running)
            await asyncio.sleep(TICK_SECONDS)

    async def _watch_delays(self) -> None:
        """An impairment ends only after some calm, since an overload comes in waves."""
        calm = 0
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for running in self._delayed:
                running.ticks_delayed += 1
                if running.ticks_delayed == UNPROVEN_TICKS:
                    self._mark_unproven(running)
            late = {
                each.obstacle or impairments.OVERLOADED
                for each in self._delayed
                if each.ticks_delayed >= IMPAIRED_TICKS
            }
            calm = 0 if late else calm + 1
            if late or calm == RECOVERED_TICKS:
                self._store.set_impairment("checks", min(late, key=lambda each: each.cause, default=None))

    def _mark_unproven(self, running: _Running, output: str = UNPROVEN) -> None:
        """Warning takes the service out of `?passing`, and blames it for nothing."""
        running.stop("reap")
        if self._is_wanted(running.definition) and self._registry.checks[running.definition.id].status == "passing":
            self._registry.set_unproven(running.definition.id, output)
            self._store.note_result()

    def _record(self, running: _Running, status: Status, output: str, expires_at: float = 0) -> None:
        self._delayed.discard(running)
        running.obstacle, running.ticks_delayed = None, 0
        if not self._is_wanted(running.definition):
            return
        check_id = running.definition.id
        before = self._registry.checks[check_id]
        if self._mask:
            output = self._mask(running.definition, output)
        self._registry.set_result(check_id, status, output, expires_at)
        after = self._registry.checks[check_id]
        if (after.status, after.output, after.awaited) != (before.status, before.output, before.awaited):
            self._store.note_result()
        self._watch_for_reaping(running, status)

    def _watch_for_reaping(self, running: _Running, status: Status) -> None:
        definition = running.definition
        if status != "critical":
            running.stop("reap")
        elif definition.deregister_after and definition.service_id and "reap" not in running.timers:
            delay = max(definition.deregister_after, SOONEST_DEREGISTRATION)
            running.timers["reap"] = asyncio.get_running_loop().call_later(delay, self._reap, running)

    def _reap(self, running: _Running) -> None:
        definition = running.definition
        if not self._is_wanted(definition):
            return
        # A server that never heard of the failure would take the removal for a healthy service's, and tell nobody.
        if running.obstacle or not self._is_sent(definition.service_id):
            running.stop("reap")
            self._watch_for_reaping(running, "critical")
        else:
            log.warning("Deregistering %s: its check %s stayed critical.", definition.service_id, definition.id)
            with self._store.observed() as registry:
                registry.reap(definition.id)
