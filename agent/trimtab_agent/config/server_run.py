"""One run against the server: assignment, plugins, facts, catalog, resources. See docs/runs.md."""

import time
from dataclasses import replace
from uuid import UUID

from trimtab_agent.config import downloads, facts, journal, memory, pauses
from trimtab_agent.config.base_run import STOPPED, Paused, concluding, enforce, obey_pause, setting_for
from trimtab_agent.config.client import SECONDS_TO_COMPILE, Client, is_refusal
from trimtab_agent.config.drift import watchlist
from trimtab_agent.config.drift.places import places_of
from trimtab_agent.config.engine.records import Records
from trimtab_agent.config.engine.secret_traces import secrets_in
from trimtab_agent.config.engine.setting import Failed, Trial
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.config.memory import Catalog
from trimtab_agent.config.plugins import Plugins
from trimtab_agent.config.result import Result
from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.status import describe_moment
from trimtab_agent.shared import runs, wire
from trimtab_agent.shared.abilities import ABILITIES
from trimtab_agent.shared.masking import Mask


class ServerRun:
    """Carry it out under RUN_LOCK."""

    def __init__(self, folder: ConfigData, client: Client, run_id: UUID, trigger: str, preview: bool) -> None:
        self._folder = folder
        self._client = client
        self._id = run_id
        self._preview = preview  # --noop, which leaves the cache and the server's orders for a real run
        self._sources = downloads.Sources(folder.sources)
        self._unlisted: frozenset[str] = frozenset()  # not cached, since it is true only now
        self._held: dict[str, str] = {}  # likewise
        self._secrets: tuple[str, ...] = ()
        self._was_assigned = self._began_applying = False
        assigned = memory.last_assignment(folder)
        self.result = Result(trigger=trigger, environment=assigned.environment, order=assigned.order, noop=preview)

    @property
    def is_worth_reporting(self) -> bool:
        result = self.result
        if self._began_applying or result.gone:
            return True
        if result.outage and not self._was_assigned:
            return memory.last_assignment(self._folder).rollout > 0
        return result.state == runs.FAILED and result.error != STOPPED

    def carry_out(self, hint: str) -> None:
        # The host holds the last catalog's secrets until this run has replaced them.
        earlier = memory.cached_secrets(self._folder)
        self._carry_out(hint)
        self.result.conceal(Mask([*earlier, *self._secrets]))

    def _carry_out(self, hint: str) -> None:
        with concluding(self.result):
            self._obey_pause()
            journal.note_progress(self._folder, self._id, self.result)
            try:
                catalog = self._fresh_catalog(hint)
            except Unreachable as error:
                catalog = self._cached_catalog(error)
            finally:
                self._client.hang_up()
            self._obey_pause()
            try:
                self._apply(catalog)
            finally:
                self._drop_unused_sources(catalog)

    def _obey_pause(self) -> None:
        if not self._preview:
            obey_pause(self._folder)

    def _fresh_catalog(self, hint: str) -> Catalog:
        known = memory.orders(self._folder)
        assignment = self._client.post("assignment", runs.AssignmentAsk(hint), runs.Assignment)
        self._take_up(assignment, known)
        visited, trials = [assignment.environment], Records(self._folder.records, ()).open_trials()
        while len(visited) <= runs.MOST_MOVES:
            code = downloads.sync_plugins(self._folder.plugins, assignment.plugins, self._client)
            ask = runs.CatalogAsk(
                assignment.environment,
                assignment.rollout,
                facts.gather(Plugins(code)),
                trials,
                ABILITIES,
            )
            known = memory.orders(self._folder)
            answer = self._client.post("catalog", ask, runs.CatalogAnswer, SECONDS_TO_COMPILE)
            self._take_up(answer.assignment, known)
            if memory.is_same_rollout(assignment, answer.assignment):
                return self._accept(answer, ask)
            assignment = answer.assignment
            visited.append(assignment.environment)
        self.result.loop = visited
        raise Failed(f"This host's environment does not settle. It was sent round: {' -> '.join(visited)}.")

    def _take_up(self, assignment: runs.Assignment, known: runs.ConfigOrders | None) -> None:
        result, orders = self.result, assignment.orders
        self._was_assigned, self._held = True, assignment.held
        if pauses.obey(self._folder, orders.pause):
            self._obey_pause()
        has_moved = memory.last_assignment(self._folder).environment != assignment.environment
        if not (self._preview or orders.paused):
            result.order = orders.run
        self._describe(assignment, orders.noop)
        memory.note_assignment(self._folder, assignment, result.order, known)
        if has_moved:
            downloads.keep_only(self._folder.sources, ())
        if orders.paused and orders.leave and not result.noop:
            self._leave_for_paused(assignment)
        _obey_orders(orders)
        journal.note_progress(self._folder, self._id, result)

    def _leave_for_paused(self, assignment: runs.Assignment) -> None:
        """A pause holds back the new environment's catalog. It does not let the host keep the last one's."""
        if Records(self._folder.records, ()).environment != assignment.environment:
            self._obey_pause()
            self.result.rollout, self.result.revision = 0, ""  # this proves nothing of the new revision
            downloads.keep_only(self._folder.plugins, ())
            self._apply(Catalog(runs.Assignment(assignment.environment, assignment.orders), (), time.time()))

    def _describe(self, assignment: runs.Assignment, noop: bool) -> None:
        result = self.result
        result.environment, result.rollout = assignment.environment, assignment.rollout
        result.revision, result.noop = assignment.revision, self._preview or noop

    def _accept(self, answer: runs.CatalogAnswer, ask: runs.CatalogAsk) -> Catalog:
        if answer.error:
            raise Failed(answer.error)
        self._unlisted, self._secrets = frozenset(answer.unlisted), answer.secrets
        render_ask = runs.RenderAsk(answer.basis, ask.facts) if answer.basis else None
        catalog = Catalog(
            answer.assignment, answer.resources, time.time(), answer.abandoned, answer.kept, answer.secrets, render_ask
        )
        self._sources.download_missing(downloads.sources_of(catalog.resources), self._client)
        if self._sources.outage:  # the files that fail for it are no fault of the rollout
            self.result.outage, self.result.rollout, self.result.revision = self._sources.outage, 0, ""
        if catalog.assignment.rollout and not self._preview:
            try:
                memory.cache_catalog(self._folder, catalog)
            except OSError as error:
                memory.forget_catalog(self._folder)
                self.result.warnings.append(f"The catalog cannot be kept for an outage: {error.strerror}.")
        return catalog

    def _cached_catalog(self, error: Unreachable) -> Catalog:
        if error.code in (wire.REVOKED, wire.UNKNOWN_AGENT):
            memory.forget_catalog(self._folder)
        if is_refusal(error):
            raise Failed(str(error))
        result = self.result
        result.outage = str(error)
        catalog, orders = memory.cached_catalog(self._folder), memory.orders(self._folder)
        if orders:
            _obey_orders(orders)
        if catalog is None or orders is None:
            result.rollout, result.revision = 0, ""  # an outage is no fault of the rollout
            raise Failed(f"The server is away, and this host has no current catalog to fall back on: {error}")
        self._describe(catalog.assignment, orders.noop or catalog.assignment.orders.noop)
        result.cached_since = catalog.received
        since = describe_moment(catalog.received)
        result.warnings.append(f"The server is away, so this run used the catalog of {since}: {error}")
        journal.note_progress(self._folder, self._id, result)
        return catalog

    def _apply(self, catalog: Catalog) -> None:
        given = catalog.assignment
        setting = replace(
            setting_for(self._folder, catalog, self.result.noop),
            fetch=self._sources.read,
            trial=Trial(given.rollout, given.revision) if given.on_trial else None,
            abandoned=catalog.abandoned,
            kept=catalog.kept,
            unlisted=self._unlisted,
            held=self._held,
        )
        self.result.resources, self._began_applying = len(catalog.resources), bool(given.rollout) or given.orders.leave
        # With no revision the catalog is empty, which removes the secrets and services of its last environment.
        if self._began_applying or self._has_remains():
            outcome = enforce(catalog.resources, setting, self.result)
            if not self._preview:
                memory.note_unsettled(self._folder, outcome.unsettled)
                watchlist.write(self._folder, places_of(self._folder, catalog.resources).values())
            self.result.left = not self.result.noop

    def _has_remains(self) -> bool:
        return bool(self._held or any(self._folder.services.iterdir()) or secrets_in(Records(self._folder.records, ())))

    def _drop_unused_sources(self, used: Catalog) -> None:
        cached = memory.cached_catalog(self._folder) if self._preview else used
        downloads.keep_only(self._folder.sources, downloads.sources_of(cached.resources if cached else ()))


def _obey_orders(orders: runs.ConfigOrders) -> None:
    if orders.paused:
        raise Paused(f"The server holds this host's runs: {orders.paused}")
