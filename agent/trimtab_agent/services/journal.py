"""The registry on disk: a snapshot, and a journal of the changes since, so that a write costs what it changes.

A new snapshot is taken once the journal is as large as the last. Each snapshot has a generation that its journal's
lines repeat, so a crash between the two writes cannot bring old changes back.
"""

import os
import secrets

import msgspec

from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.services.registry import HeldCheck, HeldService, Registry
from trimtab_agent.shared import wire
from trimtab_agent.shared.services import FileProblem

SNAPSHOT, JOURNAL = "services.json", "services.journal"
SMALLEST_FULL_JOURNAL = 64 * 1024


class _Snapshot(msgspec.Struct):
    services: dict[str, HeldService] = {}
    checks: dict[str, HeldCheck] = {}
    problems: tuple[FileProblem, ...] = ()
    acts: tuple[wire.Act, ...] = ()
    last_act: int = 0
    generation: str = ""
    in_maintenance: bool = False


class _Line(msgspec.Struct, omit_defaults=True):
    generation: str
    last_act: int
    owners: dict[str, tuple[HeldService | None, dict[str, HeldCheck]]]  # by service ID; the host's checks under ""
    new_acts: tuple[wire.Act, ...] = ()
    acts_waiting: int = 0
    problems: tuple[FileProblem, ...] | None = None  # None if they have not changed
    in_maintenance: bool = False


class Journal:
    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder
        self._path = folder.path / JOURNAL
        saved = folder.read(SNAPSHOT, _Snapshot) or _Snapshot()
        self.registry = Registry(saved.services, saved.checks, saved.problems, saved.acts, saved.last_act)
        self.registry.in_maintenance = saved.in_maintenance
        self._generation = saved.generation
        self._replay()
        self._room = 0  # bytes until the next snapshot. A run begins with one, as the last line may be torn.
        self._unsaved = self.registry.follow()
        self._mark_saved()

    def save(self) -> None:
        """Raises OSError. What is not saved then stays due."""
        registry = self.registry
        of_host = registry.problems, registry.acts, registry.in_maintenance
        if not self._unsaved and of_host == (self._problems, self._acts, self._in_maintenance):
            return
        line = self._line()
        room, self._room = self._room - len(line), 0  # after a failure the journal's end is in doubt
        if room < 0:
            self.compact()
            return
        with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags & ~os.O_CREAT)) as file:
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._room = room
        self._mark_saved()

    def compact(self) -> None:
        registry, generation, self._room = self.registry, secrets.token_hex(8), 0
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            parts = registry.services, registry.checks, registry.problems, registry.acts, registry.last_act
            self._folder.write(SNAPSHOT, _Snapshot(*parts, generation, registry.in_maintenance))
            os.ftruncate(descriptor, 0)
        finally:
            os.close(descriptor)
        self._generation = generation
        self._room = max((self._folder.path / SNAPSHOT).stat().st_size, SMALLEST_FULL_JOURNAL)
        self._mark_saved()

    def _mark_saved(self) -> None:
        self._unsaved.clear()
        self._problems, self._acts, self._last_act = self.registry.problems, self.registry.acts, self.registry.last_act
        self._in_maintenance = self.registry.in_maintenance

    def _line(self) -> bytes:
        registry = self.registry
        line = _Line(
            self._generation,
            registry.last_act,
            {key: (registry.services.get(key), registry.checks_of(key)) for key in self._unsaved},
            tuple(act for act in registry.acts if act.number > self._last_act),
            len(registry.acts),
            None if registry.problems == self._problems else registry.problems,
            registry.in_maintenance,
        )
        return msgspec.json.encode(line) + b"\n"

    def _replay(self) -> None:
        try:
            lines = self._path.read_bytes().splitlines() if self._generation else []
        except FileNotFoundError:
            return
        except OSError as error:
            raise CannotRun(f"Cannot read {self._path}: {error.strerror}.") from None
        for number, text in enumerate(lines, 1):
            try:
                line = msgspec.json.decode(text, type=_Line)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                if number == len(lines):
                    return  # a write that a crash cut short, of which nobody was told
                raise CannotRun(
                    f"{self._path} is damaged in line {number} ({error}). "
                    "Move it away to start without the latest changes."
                ) from None
            if line.generation == self._generation:
                self._apply(line)

    def _apply(self, line: _Line) -> None:
        registry = self.registry
        for key in line.owners:  # first, because a check's ID may have moved to another of them
            for check_id in registry.checks_of(key):
                registry.remove_check(check_id)
        for key, (held, checks) in line.owners.items():
            if held:
                registry.put(held, checks)
            elif key in registry.services:
                registry.remove_service(key)
            for check in checks.values():
                registry.put_check(check)
        registry.acts = (*registry.acts, *line.new_acts)[-line.acts_waiting :] if line.acts_waiting else ()
        registry.last_act, registry.in_maintenance = line.last_act, line.in_maintenance
        registry.problems = registry.problems if line.problems is None else line.problems
