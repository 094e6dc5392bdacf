"""What the engine remembers between runs: a snapshot, and a journal of what a run has done since."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from trimtab_agent.config.engine.labels import Baseline
from trimtab_agent.config.engine.private import sync_folder, write_private
from trimtab_agent.config.engine.setting import Failed

SNAPSHOT, JOURNAL = "baselines.json", "journal.jsonl"
MARK = "begun"  # tells a lost snapshot from a first run


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    baselines: dict[str, Baseline] = {}
    attempts: dict[str, list[Baseline]] = {}  # what writes that are not known to have ended may have left
    sealed: bool = False  # every value is a keyed hash
    lost: bool = False


class Draft(msgspec.Struct, frozen=True):
    """A temporary file or directory that a killed run may have left."""

    folder: str
    name: str
    user: str = ""  # who wrote it, if not the agent


class _Snapshot(msgspec.Struct):
    format: Literal[1]
    secret: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
    entries: dict[str, Entry]
    owed: set[str]  # commands that a change has called for


class _Note(msgspec.Struct, omit_defaults=True):
    entries: dict[str, Entry] = {}
    owed: dict[str, bool] = {}
    draft: Draft | None = None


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
        for key, is_owed in note.owed.items():
            (self._state.owed.add if is_owed else self._state.owed.discard)(key)
        if note.draft:
            self.drafts.append(note.draft)
        self._is_stale = True

    def entry(self, key: str) -> Entry:
        return self._state.entries.get(key) or Entry()

    def is_owed(self, key: str) -> bool:
        return key in self._state.owed

    def seal(self, value: Any) -> str:
        return hashlib.blake2b(canonical(value), key=self._state.secret, digest_size=32).hexdigest()

    def remember(self, key: str, entry: Entry) -> None:
        """Stored when the run ends."""
        if self._state.entries.get(key) != entry:
            self._state.entries[key] = entry
            self._is_stale = True

    def announce(self, entries: dict[str, Entry], owed: Collection[str], draft: Draft | None) -> None:
        """On disk when this returns."""
        try:
            self._append(_Note(entries, dict.fromkeys(owed, True), draft), sync=True)
        except OSError as error:
            raise Failed(f"Not changed, as it cannot be recorded in {self._folder}: {error.strerror}.") from None

    def confirm(self, key: str, entry: Entry) -> None:
        """After a change. The announcement covers for this note if it is lost."""
        note = _Note({key: entry}, {key: False} if self.is_owed(key) else {})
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
            sync_folder(self._folder)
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
            write_private(self._folder / SNAPSHOT, [canonical(self._state)])
        if not (self._folder / MARK).exists():
            write_private(self._folder / MARK, [])
        journal.unlink(missing_ok=True)
        self._is_stored, self._is_stale, self._has_journal = True, False, False
