"""Wires the parts of the services feature together."""

import asyncio
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any

import aiohttp
from aiohttp import web

from trimtab_agent.runtime import pulse
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.link import Link
from trimtab_agent.runtime.poller import Poller
from trimtab_agent.runtime.status import ServiceStatus
from trimtab_agent.services.actions import Actions
from trimtab_agent.services.aliases import Aliases
from trimtab_agent.services.checks import CheckRunner, OutputMask
from trimtab_agent.services.copy import CatalogCopy
from trimtab_agent.services.files import ConfigFolder
from trimtab_agent.services.http.fleet import FleetApi
from trimtab_agent.services.http.health import HealthApi
from trimtab_agent.services.http.itself import SelfApi
from trimtab_agent.services.http.keys import KeysApi
from trimtab_agent.services.http.local import LocalApi
from trimtab_agent.services.http.locks import LockReads
from trimtab_agent.services.http.relay import Relay
from trimtab_agent.services.http.requests import IDENTITY, plain_errors
from trimtab_agent.services.key_copy import KeyCopy
from trimtab_agent.services.key_writes import KeyWrites
from trimtab_agent.services.probes import Prober
from trimtab_agent.services.registry import HeldCheck
from trimtab_agent.services.store import Store
from trimtab_agent.services.sync import Syncer
from trimtab_agent.shared import wire
from trimtab_agent.shared.documents import MAX_DOCUMENT_BYTES
from trimtab_agent.shared.services import WITHDRAWN, Status, worst
from trimtab_agent.shared.text import quoted

# The whole table is written for any change, so a large one is drawn up less often.
STATUS_SECONDS_PER_SERVICE = 0.001
FILE_SECONDS, SECONDS_PER_FILE = 0.5, 0.005  # between looks at the service files


class Services:
    def __init__(
        self,
        folder: DataFolder,
        link: Link,
        poller: Poller,
        config: ConfigFolder,
        probe_http: aiohttp.ClientSession,
        mask: OutputMask | None,
        dns_address: str,
        api_scripts: bool,
    ) -> None:
        self._link, self._config, self._api_scripts = link, config, api_scripts
        self._store = Store(folder)
        self.syncer = Syncer(self._store, link, config)
        self.copy = CatalogCopy(folder, poller)
        self._relay = Relay(link)
        self._lock_reads = LockReads(self._relay)
        self.keys = KeyCopy(link, poller, self._relay)
        prober, ledger = Prober(probe_http, self._may_execute), self.syncer.ledger
        aliases = Aliases(self._store, self.copy, link, config.default_proof)
        self._runner = CheckRunner(self._store, prober, aliases, ledger.is_sent, mask)
        if pulse.is_overdue(folder):
            self._runner.doubt_stored_results()
        actions = Actions(self._store, link, self.syncer, self._runner, self.copy)
        self.app = web.Application(middlewares=[plain_errors], client_max_size=MAX_DOCUMENT_BYTES + 1)
        self.app[IDENTITY] = link.identity
        self.app.add_routes(LocalApi(link.identity, self._store.registry, actions, self.copy, api_scripts).routes())
        self.app.add_routes(SelfApi(link, self._store.registry, actions, dns_address).routes())
        self.app.add_routes(HealthApi(link.identity, self._store.registry, self.copy).routes())
        self.app.add_routes(FleetApi(link, self.copy, self.syncer, self._relay).routes())
        self.app.add_routes(self._lock_reads.routes())
        self.app.add_routes(KeysApi(KeyWrites(link, self._relay), self._lock_reads, self.keys, self.copy).routes())
        self._statuses: tuple[ServiceStatus, ...] = ()
        self._statuses_due = 0.0
        self.syncer.reload_files()

    def _may_execute(self, check_id: str) -> bool:
        """A stored check can be from a run with wider options."""
        held = self._store.registry.checks.get(check_id)
        return self._config.allow_scripts if held and held.file else self._api_scripts

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        saving = self._store.save_lazily(), self.copy.keep_saved(partial(self._store.note_write, "catalog"))
        return [self.syncer.run(), self._runner.run(), self._follow_files(), *saving]

    async def _follow_files(self) -> None:
        """A change is taken up once it has stood for one look, so that a file is not read halfway through a save."""
        earlier = self.syncer.files_read
        while True:
            await asyncio.sleep(max(FILE_SECONDS, len(earlier) * SECONDS_PER_FILE))
            present = self._config.stamps()
            if present == earlier and present != self.syncer.files_read:
                self.syncer.reload_files()
            earlier = present

    def note_status_write(self, error: OSError | None) -> None:
        self._store.note_write("status", error)

    def impairments(self) -> tuple[str, ...]:
        return tuple(f"{each.cause} {each.remedy}" for each in self._store.registry.impairments)

    def host_checks(self) -> dict[str, Status]:
        return {check.id: check.status for check in self._store.registry.node_checks()}

    def file_problems(self) -> dict[str, str]:
        return {problem.file: problem.message for problem in self._store.registry.problems}

    def statuses(self) -> tuple[ServiceStatus, ...]:
        if time.monotonic() >= self._statuses_due:
            self._statuses = self._current_statuses()
            self._statuses_due = time.monotonic() + STATUS_SECONDS_PER_SERVICE * len(self._statuses)
        return self._statuses

    def _current_statuses(self) -> tuple[ServiceStatus, ...]:
        registry, ledger = self._store.registry, self.syncer.ledger
        unsent, statuses = ledger.unsent(), []
        why = f": {self._link.problem}" if self._link.problem else "."
        of_host = list(self.host_checks().values())
        for key, held in registry.services.items():
            verdict, checks = held.verdict, registry.checks_of(key).values()
            if verdict is None or (verdict.sync == wire.IN_SYNC and key in unsent):
                verdict = wire.Verdict("pending", f"The server has not confirmed its latest state{why}")
            health = worst([*of_host, *(check.status for check in checks)]) if held.is_listed else "not checked"
            reason = verdict.reason or next((_caveat(check) for check in checks if check.awaited or check.reaped), "")
            statuses.append(ServiceStatus(key, held.service.name, health, verdict.sync, reason, held.file))
        for key, report in ledger.unsent_removals().items():
            reason = f"The server has not confirmed its removal{why}"
            statuses.append(ServiceStatus(key, report.service.name, "removed", "pending", reason, report.file))
        return tuple(sorted(statuses, key=lambda status: status.id))


def _caveat(check: HeldCheck) -> str:
    return WITHDRAWN if check.reaped else f"The check {quoted(check.definition.id)} has no recent result."
