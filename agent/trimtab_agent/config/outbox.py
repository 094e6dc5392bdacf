"""Reports that the server does not have yet. Whoever delivers holds OUTBOX_LOCK, and goes oldest first."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from trimtab_agent.config.folder import ConfigData
from trimtab_agent.runtime.errors import CannotRun, Unreachable
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.shared.runs import RunReport

MOST_REPORTS = 500
MOST_BYTES = 128 * 1024 * 1024
SECONDS_TO_SEND = 60.0
EVENTS_REFUSED = "The server could not take this report whole, so its events are left out."


def is_unreadable(error: Unreachable) -> bool:
    return error.code in ("bad-message", "too-large") or error.status == 413


class Outbox:
    def __init__(self, folder: ConfigData) -> None:
        self._folder = DataFolder(folder.outbox)

    def __len__(self) -> int:
        return len(self._paths())

    def add(self, report: RunReport) -> None:
        """Call it under RUN_LOCK. The oldest reports make room."""
        paths = self._paths()
        number = int(paths[-1].stem) + 1 if paths else 1
        self._folder.write(f"{number:012}.json", report)
        size = 0
        for age, path in enumerate(reversed(self._paths())):
            size += _size(path)
            if age and (age >= MOST_REPORTS or size > MOST_BYTES):
                path.unlink(missing_ok=True)

    def waiting(self) -> Iterator[tuple[str, RunReport]]:
        """Gives the oldest again and again, so settle each with `remove` or `refused`."""
        while paths := self._paths():
            try:
                if report := self._folder.read(paths[0].name, RunReport):
                    yield paths[0].name, report
            except CannotRun:
                self.remove(paths[0].name)

    def remove(self, name: str) -> None:
        (self._folder.path / name).unlink(missing_ok=True)

    def refused(self, name: str, report: RunReport) -> None:
        """It gets one more try without its events, since that a run failed matters more than how."""
        if report.events:
            self._folder.write(name, replace(report, events=(), warnings=(EVENTS_REFUSED, *report.warnings[:99])))
        else:
            self.remove(name)

    def _paths(self) -> list[Path]:
        return sorted(self._folder.path.glob("[0-9]" * 12 + ".json"))


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # delivered meanwhile
        return 0
