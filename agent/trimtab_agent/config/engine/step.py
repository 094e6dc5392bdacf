"""One resource's turn: compare, announce, write, read back, report."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from trimtab_agent.config.engine.events import Change, event
from trimtab_agent.config.engine.history import History
from trimtab_agent.config.engine.node import ABSENT
from trimtab_agent.config.engine.records import Draft
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.secret_traces import is_held
from trimtab_agent.config.engine.setting import Failed, Missing, ToolFailed
from trimtab_agent.config.engine.traces import Tracer
from trimtab_agent.shared.resources import Line, Owned, Resource
from trimtab_agent.shared.runs import CHANGED, FAILED, PENDING, SKIPPED

ENSURE, PRESENT = "ensure", "present"
Values = Mapping[str, Any]


class Step:
    def __init__(self, run: Run, resource: Resource) -> None:
        self.run, self.resource, self.key = run, resource, resource.key
        self.history = History(run.records, self.key, resource.sensitive)
        # What was sensitive in an earlier run is still on the host, whatever the catalog says now.
        self.is_secret = self.history.entry.sealed or is_held(run, resource)
        self.path = resource.path
        self.subject = ""  # leads each message
        self.changes: list[Change] = []
        self.has_begun = False
        self._tracer = Tracer(run, resource)

    def compare(self, wishes: Values, found: Values) -> bool:
        """Whether anything differs. If nothing does, that is the new baseline."""
        is_whole = wishes[ENSURE] != found[ENSURE]
        existed = found[ENSURE] != ABSENT
        for name in (ENSURE,) if is_whole else wishes:
            if wishes[name] != found[name]:
                label = self.history.label(name, wishes[name], found[name], existed)
                self.changes.append(Change(name, label, found[name], wishes[name]))
        if not self.changes:
            self.settle(wishes, found)
        return bool(self.changes)

    def settle(self, wishes: Values, seen: Values) -> None:
        if not self.run.setting.noop:
            self.run.records.remember(self.key, self.history.settled(wishes, seen))

    def begin(self, wishes: Values, draft: Draft | None = None, also: Iterable[tuple[str, Any, Any]] = ()) -> bool:
        """Whether to go on and write. `also` holds other values than the wishes that the write may leave."""
        if self.run.setting.noop:
            self.report(PENDING)
            return False
        entry = self.history.attempting([*((name, wish, wish) for name, wish in wishes.items()), *also])
        traces = self._tracer.before(self.changes, ": ".join(part for part in (self.path, self.subject) if part))
        self.run.records.announce({self.key: entry}, self.run.listeners.get(self.key, ()), draft, traces)
        self.has_begun = True
        return True

    def verify(self, wishes: Values, seen: Values) -> None:
        differing = [name for name in wishes if wishes[name] != seen.get(name)]
        if differing:
            raise Failed(f"After the change, this still differs: {', '.join(differing)}.")
        self.finish(wishes, seen)

    def finish(self, wishes: Values, seen: Values) -> None:
        self.run.records.confirm(self.key, self.history.settled(wishes, seen), self._tracer.after())
        self.report(CHANGED)

    def report(self, status: str) -> None:
        self.run.changed.add(self.key)
        if status == PENDING and self.resource.runs_code:
            self.run.forecast.anything = True
        for change in self.changes:
            self._emit(status, change)

    def fail(self, error: Exception) -> None:
        first = self.changes[0] if self.changes else Change(self.resource.main_property)
        if self.run.setting.noop and isinstance(error, Missing) and self.run.forecast.may_supply(error):
            label = first.label or self._presumed_label()
            self.changes = [replace(first, label=label, message=f"{error} An earlier pending change may supply it.")]
            self.report(PENDING)
            return
        self.run.broken.add(self.key)
        self._emit(FAILED, replace(first, diff="", message=self._explain(error)))

    def skip(self, cause: str) -> None:
        self.run.broken.add(self.key)
        if isinstance(needed := self.run.catalog.get(cause), Line):  # its key may hold its text
            cause = f"a line of {needed.path}"
        self._emit(SKIPPED, Change(self.resource.main_property, message=f"It requires {cause}, which was not applied."))

    def _presumed_label(self) -> str:
        """For what could not be compared. With no baseline it is new; otherwise there is no telling."""
        entry = self.history.entry
        return "" if entry.baselines else self.history.label(ENSURE, PRESENT, ABSENT, existed=False)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ToolFailed) and self.is_secret:
            return error.summary
        if isinstance(error, Failed):
            return error.message
        if isinstance(error, OSError) and error.strerror:
            return f"{error.strerror}."
        return f"Unexpected {type(error).__name__}" + ("." if self.is_secret else f": {error}")

    def _emit(self, status: str, change: Change) -> None:
        if self.is_secret and not (isinstance(self.resource, Owned) and change.property != "content"):
            change = replace(change, before=None, after=None)
        change = replace(
            change,
            diff="" if self.is_secret else change.diff,
            message=": ".join(part for part in (self.subject, change.message) if part),
        )
        self.run.outcome.events.append(event(self.resource.type, self.path, self.resource.origin, status, change))
