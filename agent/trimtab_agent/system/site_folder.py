"""Reads a revision's files from a folder."""

import errno
import os
import stat
from pathlib import Path

from trimtab_agent.shared.manifest.limits import MOST_FILES, check_sizes
from trimtab_agent.shared.manifest.problems import MANIFEST, Problems
from trimtab_agent.shared.manifest.reader import lines_by_file
from trimtab_agent.shared.text import is_storable, one_line

_MOST_FOLDERS = 4 * MOST_FILES  # links can make a few folders into any number
_LOOP = "is a link that leads round in a loop; remove it"


def read_folder(path: Path) -> dict[str, bytes]:
    """Takes a folder, or a manifest of any name with files/ and plugins/ beside it. Raises BadRevision."""
    is_folder = os.path.isdir(path)  # noqa: PTH112 - Path.is_dir raises where a folder is closed
    survey = _Survey(_real(path if is_folder else path.parent))
    survey.add(MANIFEST, survey.root / MANIFEST if is_folder else _real(path))
    for name in ("files", "plugins"):
        if os.path.lexists(survey.root / name):
            survey.walk(name)

    problems = Problems()
    files = {}
    if check_sizes({name: size for name, (_, size) in survey.found.items()}, problems):
        for name, (real, size) in sorted(survey.found.items()):
            try:
                files[name] = _read(real, size)
            except OSError as error:
                survey.faults[name] = _unreadable(error)
    if survey.faults:
        _report(survey.faults, lines_by_file(files.get(MANIFEST, b"")), problems)
    problems.raise_any()
    return files


def as_on_disk(path: Path, placed: str) -> str:
    """A problem or an origin of what `read_folder(path)` gave, with the manifest under its own name."""
    if os.path.isdir(path) or not placed.startswith(f"{MANIFEST}:"):  # noqa: PTH112 - as above
        return placed
    return one_line(path.name) + placed.removeprefix(MANIFEST)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop


def _read(path: Path, size: int) -> bytes:
    # The flags and the bound hold if the file was replaced since it was surveyed.
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        content = file.read(size + 1)
    if content is None or len(content) != size:
        raise OSError(errno.EAGAIN, "it changed meanwhile")
    return content


def _unreadable(error: OSError) -> str:
    if error.errno == errno.ELOOP:
        return _LOOP
    if error.errno == errno.ENOENT:
        return "does not exist, or is a link to nothing; check the path"
    return f"cannot be read ({error.strerror}); mend that and try again"


def _report(faults: dict[str, str], used: dict[str, int], problems: Problems) -> None:
    for name, fault in faults.items():
        problems.add(1, f"this {fault}", name)
        for path, line in used.items():
            if path == name or path.startswith(f"{name}/"):
                problems.add(line, f"{name} {fault}")


class _Survey:
    """Finds the files and their sizes, and opens none."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.found: dict[str, tuple[Path, int]] = {}
        self.faults: dict[str, str] = {}

    def add(self, name: str, path: Path) -> None:
        if self._visit(name, path):
            self.faults[name] = "must be a file, not a folder; rename it"

    def walk(self, top: str) -> None:
        waiting: list[tuple[str, Path, tuple[Path, ...]]] = [(top, self.root / top, (self.root,))]
        folders = 0
        while waiting and len(self.found) <= MOST_FILES and len(self.faults) <= MOST_FILES:
            name, path, above = waiting.pop()
            if (folder := self._visit(name, path)) is None:
                continue
            if folder in above:
                self.faults[name] = _LOOP
            elif (folders := folders + 1) > _MOST_FOLDERS:
                self.faults[top] = f"has more than {_MOST_FOLDERS} folders; remove some"
                return
            elif top == "files":
                waiting += [(f"{name}/{child.name}", child, (*above, folder)) for child in self._list(name, folder)]
            else:
                for child in self._list(name, folder):
                    if child.suffix == ".py" and not child.name.startswith("."):
                        self.add(f"{name}/{child.name}", child)
        if self.found.pop(top, None):
            self.faults[top] = "must be a folder; rename it"

    def _list(self, name: str, folder: Path) -> list[Path]:
        try:
            return sorted(folder.iterdir())
        except OSError as error:
            self.faults[name] = _unreadable(error)
            return []

    def _visit(self, name: str, path: Path) -> Path | None:
        """Notes a file or a fault, or returns a folder's real path."""
        if not is_storable(name):
            self.faults[name] = "has a name that is not UTF-8; rename it"
            return None
        try:
            status = path.lstat()
            if stat.S_ISLNK(status.st_mode):
                path.stat()  # raises on a loop, which realpath would leave half resolved
                path = _real(path)
                if not path.is_relative_to(self.root):
                    self.faults[name] = "is a link that leaves the folder; copy in what it points to"
                    return None
                status = path.lstat()
        except OSError as error:
            self.faults[name] = _unreadable(error)
            return None
        if stat.S_ISDIR(status.st_mode):
            return path
        if stat.S_ISREG(status.st_mode):
            self.found[name] = path, status.st_size
        else:
            self.faults[name] = "is a pipe, socket or device; put a regular file in its place"
        return None
