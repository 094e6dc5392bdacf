"""What the engine remembers between runs: a snapshot, and a journal of what a run has done since."""

import hashlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from trimtab_agent.config.engine.labels import Baseline
from trimtab_agent.config.engine.private import write_private
from trimtab_agent.config.engine.setting import Failed, Trial
from trimtab_agent.shared.runs import MOST_TRIALS
from trimtab_agent.system.durable import sync_path

SNAPSHOT, JOURNAL = "baselines.json", "journal.jsonl"
MARK = "begun"  # tells a lost snapshot from a first run


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    baselines: dict[str, Baseline] = {}
    attempts: dict[str, list[Baseline]] = {}  # what writes that are not known to have ended may have left
    sealed: bool = False  # every value is a keyed hash
    lost: bool = False
    written: int = 0  # the time of modification that a run last gave a file or link, in nanoseconds


class Draft(msgspec.Struct, frozen=True):
    """A temporary file or directory that a killed run may have left."""

    folder: str
    name: str
    user: str = ""  # who wrote it, if not the agent


class Trace(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a rollout on trial has done to one thing, or that the thing holds a secret."""

    rollout: int  # 0 for a secret
    type: str
    path: str
    properties: list[str] = []
    is_new: bool = False  # a path at which there was nothing before
    fingerprint: str = ""  # of a new file or link, as a run last left it
    listeners: list[str] = []  # the commands that its change called for
    environment: str = ""  # whose secret it is


class _Snapshot(msgspec.Struct):
    format: Literal[1]
    secret: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
    entries: dict[str, Entry]
    owed: set[str]  # commands that a change has called for
    trials: dict[int, str] = {}  # revisions by rollout
    traces: dict[str, Trace] = {}
    environment: str = ""  # that of the last run


class _Note(msgspec.Struct, omit_defaults=True):
    entries: dict[str, Entry] = {}
    owed: dict[str, bool] = {}
    draft: Draft | None = None
    traces: dict[str, Trace] = {}


def canonical(value: Any) -> bytes:
    return msgspec.json.encode(value, order="sorted")


class Records:
    """Reading writes nothing, and neither does a run that learns nothing."""

    def __init__(self, folder: Path, keys: Collection[str]) -> None:
        self._folder = folder
        self._state = _Snapshot(1, os.urandom(32), {}, set())
        self._is_stored = self._is_stale = self._has_journal = self._can_append = False
        self.drafts: list[Draft] = []
        self.problem = self._load()
        if self.problem:
            self._state = _Snapshot(1, os.urandom(32), dict.fromkeys(keys, Entry(lost=True)), self._state.owed)
            self._is_stored = False
        self.earlier_keys = frozenset(self._state.entries)

    def _load(self) -> str:
        try:
            try:
                self._state = msgspec.json.decode((self._folder / SNAPSHOT).read_bytes(), type=_Snapshot)
            except FileNotFoundError:
                return "are missing" if (self._folder / MARK).exists() else ""
            self._is_stored = True
            if (self._folder / JOURNAL).exists():
                self._has_journal = True
                # What follows the last line break was cut short, so its change was never begun.
                for line in (self._folder / JOURNAL).read_bytes().split(b"\n")[:-1]:
                    self._take(msgspec.json.decode(line, type=_Note))
        except OSError as error:
            return f"cannot be read ({error.strerror})"
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return "are damaged"
        return ""

    def _take(self, note: _Note) -> None:
        self._state.entries.update(note.entries)
        self._state.traces.update(note.traces)
        for key, is_owed in note.owed.items():
            (self._state.owed.add if is_owed else self._state.owed.discard)(key)
        if note.draft:
            self.drafts.append(note.draft)
        self._is_stale = True

    def entry(self, key: str) -> Entry:
        return self._state.entries.get(key) or Entry()

    def is_owed(self, key: str) -> bool:
        return key in self._state.owed

    @property
    def traces(self) -> Mapping[str, Trace]:
        return self._state.traces

    @property
    def trials(self) -> Mapping[int, str]:
        return self._state.trials

    def open_trials(self) -> dict[int, str]:
        traced = {trace.rollout for trace in self.traces.values()}
        return {rollout: revision for rollout, revision in self.trials.items() if rollout in traced}

    def begin_trial(self, trial: Trial) -> None:
        """Stored before the first change, or else when the run ends."""
        state = self._state
        if state.trials.get(trial.rollout) != trial.revision:
            state.trials.pop(trial.rollout, None)  # a server that was restored gives its numbers out again
            state.trials = dict(sorted(state.trials.items())[1 - MOST_TRIALS :])
            state.traces = {key: trace for key, trace in state.traces.items() if trace.rollout in (0, *state.trials)}
            state.trials[trial.rollout] = trial.revision
            self._is_stale = True

    def retrace(self, key: str, trace: Trace | None) -> None:
        """Stored as a trial is. None forgets it."""
        if trace:
            self._state.traces[key] = trace
        else:
            del self._state.traces[key]
        self._is_stale, self._can_append = True, False

    def amend(self, key: str, trace: Trace) -> None:
        """Outside these records' own runs. Stored at once."""
        drafts = list(self.drafts)
        self.retrace(key, trace)
        self._store()
        for draft in drafts:  # which only the journal held
            self._append(_Note(draft=draft), sync=False)

    @property
    def environment(self) -> str:
        return self._state.environment

    def enter(self, environment: str) -> None:
        """Stored as a trial is."""
        if self._state.environment != environment:
            self._state.environment, self._is_stale = environment, True

    def seal(self, value: Any) -> str:
        return hashlib.blake2b(canonical(value), key=self._state.secret, digest_size=32).hexdigest()

    def remember(self, key: str, entry: Entry) -> None:
        """Stored when the run ends."""
        if self._state.entries.get(key) != entry:
            self._state.entries[key] = entry
            self._is_stale = True

    def announce(
        self,
        entries: dict[str, Entry],
        owed: Collection[str],
        draft: Draft | None,
        traces: dict[str, Trace] | None = None,
    ) -> None:
        """On disk when this returns."""
        try:
            self._append(_Note(entries, dict.fromkeys(owed, True), draft, traces or {}), sync=True)
        except OSError as error:
            raise Failed(f"Not changed, as it cannot be recorded in {self._folder}: {error.strerror}.") from None

    def confirm(self, key: str, entry: Entry, traces: dict[str, Trace] | None = None) -> None:
        """After a change. The announcement covers for this note if it is lost."""
        note = _Note({key: entry}, {key: False} if self.is_owed(key) else {}, traces=traces or {})
        try:
            self._append(note, sync=False)
        except OSError:
            self._take(note)

    def _append(self, note: _Note, sync: bool) -> None:
        is_first = not self._can_append
        if is_first:
            self._store()  # which also rids the journal of a line that was cut short
        self._can_append = False
        with open(self._folder / JOURNAL, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as journal:
            self._has_journal = True
            journal.write(canonical(note) + b"\n")
            journal.flush()
            if sync:
                os.fdatasync(journal.fileno())
        if is_first:
            sync_path(self._folder)
        self._can_append = True
        self._take(note)

    def save(self, keys: Collection[str]) -> None:
        """Forgets all but `keys`."""
        for key in (self._state.entries.keys() | self._state.owed).difference(keys):
            self._state.entries.pop(key, None)
            self._state.owed.discard(key)
            self._is_stale = True
        if self._is_stale or self._has_journal or self.problem:
            self._store()

    def _store(self) -> None:
        journal = self._folder / JOURNAL
        if not self._is_stored:
            journal.unlink(missing_ok=True)  # it belongs to a snapshot that is gone
        if self._is_stale or not self._is_stored:
            write_private(self._folder / SNAPSHOT, [msgspec.json.encode(self._state)])
        if not (self._folder / MARK).exists():
            write_private(self._folder / MARK, [])
        journal.unlink(missing_ok=True)
        self._is_stored, self._is_stale, self._has_journal = True, False, False
