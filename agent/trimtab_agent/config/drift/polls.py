"""A cheap sign that packages, units or accounts may have changed. Only a check can tell whether they differ."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

SECONDS_BETWEEN = 10.0
_PACKAGE_DATABASES = (
    "/var/lib/dpkg/status",
    *(
        f"{folder}/{name}"
        for folder in ("/var/lib/rpm", "/usr/lib/sysimage/rpm")
        for name in ("rpmdb.sqlite", "Packages")
    ),
)
_ACCOUNT_FILES = ("/etc/passwd", "/etc/group")


def file_stamp(path: str | os.PathLike[str]) -> tuple[int, ...] | None:
    """Differs once the file has been written or replaced."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _packages(_: Sequence[str]) -> object:
    return [file_stamp(path) for path in _PACKAGE_DATABASES]


def _accounts(_: Sequence[str]) -> object:
    return [file_stamp(path) for path in _ACCOUNT_FILES]


def _units(names: Sequence[str]) -> object:
    command = ["systemctl", "show", "--property=LoadState,ActiveState,UnitFileState", "--", *names]
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=False).stdout
    except subprocess.TimeoutExpired:
        return time.monotonic()  # no telling, so let a check find out
    except OSError as error:
        return error.errno


POLLS: dict[str, Callable[[Sequence[str]], object]] = {
    "package": _packages,
    "service": _units,
    "user": _accounts,
    "group": _accounts,
}


class Polls:
    def __init__(self) -> None:
        self.names: Mapping[str, Sequence[str]] = {}
        self._signs: dict[str, object] = {}
        self._due = 0.0

    def follow(self, names: Mapping[str, Sequence[str]]) -> None:
        self.names, self._signs, self._due = names, {}, 0.0

    def is_due(self) -> bool:
        return bool(self.names) and time.monotonic() >= self._due

    def changes(self) -> set[str]:
        """The types whose sign has changed. It blocks."""
        self._due = time.monotonic() + SECONDS_BETWEEN
        earlier, self._signs = self._signs, {kind: POLLS[kind](names) for kind, names in self.names.items()}
        return {kind for kind, sign in self._signs.items() if earlier.get(kind) != sign}
