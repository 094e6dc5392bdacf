"""Reads a revision's files from a folder."""

import contextlib
import errno
import os
import stat
from pathlib import Path

from trimtab_agent.shared.manifest.composer import Size
from trimtab_agent.shared.manifest.globs import Glob
from trimtab_agent.shared.manifest.includes import included_by, parse
from trimtab_agent.shared.manifest.limits import MOST_FILES, MOST_INCLUDES, check_sizes
from trimtab_agent.shared.manifest.problems import MANIFEST, BadRevision, Problem, Problems, is_manifest
from trimtab_agent.shared.manifest.reader import files_used_by
from trimtab_agent.shared.text import is_storable, one_line

_MOST_FOLDERS = 4 * MOST_FILES  # links can make a few folders into any number
_LOOP = "is a link that leads round in a loop; remove it"


def read_folder(path: Path) -> dict[str, bytes]:
    """Takes a folder, or a manifest of any name with the rest of a revision beside it. Raises BadRevision."""
    is_folder = os.path.isdir(path)  # noqa: PTH112 - Path.is_dir raises where a folder is closed
    survey = _Survey(_real(path if is_folder else path.parent))
    survey.add(MANIFEST, survey.root / MANIFEST if is_folder else _real(path))
    for name in ("files", "plugins"):
        if os.path.lexists(survey.root / name):
            survey.walk(name)

    problems = Problems()
    files: dict[str, bytes] = {}
    size, patterns = Size(), set[str]()
    # Each round reads what the last one's manifests include.
    while unread := sorted(survey.found.keys() - files.keys() - survey.faults.keys()):
        if not check_sizes({name: length for name, (_, length) in survey.found.items()}, problems):
            break
        for name in unread:
            try:
                files[name] = _read(*survey.found[name])
            except OSError as error:
                survey.faults[name] = _unreadable(error)
        for name in filter(is_manifest, files.keys() & unread):
            for pattern in _patterns_in(name, files[name], size):
                if pattern not in patterns and len(patterns) <= MOST_INCLUDES:
                    patterns.add(pattern)
                    survey.include(pattern)
    if survey.faults:
        _report(survey.faults, files, problems)
    problems.raise_any()
    return files


def _patterns_in(name: str, content: bytes, size: Size) -> list[str]:
    """The reader names the faults of a manifest."""
    if b"include" not in content.replace(b"\0", b""):  # in UTF-16 too; it saves parsing most manifests twice
        return []
    try:
        return [pattern for _, pattern in included_by(parse(name, content, Problems(is_stored=True), size).top)]
    except (Problem, BadRevision):
        return []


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


def _report(faults: dict[str, str], files: dict[str, bytes], problems: Problems) -> None:
    used: list[tuple[str, int, str]] = []
    size = Size()
    for manifest in filter(is_manifest, files):
        with contextlib.suppress(Problem, BadRevision):
            top = parse(manifest, files[manifest], Problems(is_stored=True), size).top
            used += [(manifest, line, path) for path, line in files_used_by(top).items()]
            used += [(manifest, line, pattern) for line, pattern in included_by(top)]
    for name, fault in faults.items():
        problems.add(1, f"this {fault}", name)
        for manifest, line, path in used:
            if path == name or path.startswith(f"{name}/") or name.startswith(f"{path}/"):
                problems.add(line, f"{name} {fault}", manifest)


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

    def include(self, pattern: str) -> None:
        """Finds the manifests that it matches, and enters only folders that could hold one."""
        waiting: list[tuple[str, Glob, tuple[Path, ...]]] = [("", Glob.of(pattern), (self.root,))]
        folders = 0
        while waiting and len(self.found) <= MOST_FILES and len(self.faults) <= MOST_FILES:
            prefix, glob, above = waiting.pop()
            for child in self._list(prefix.rstrip("/") or ".", above[-1]):
                name, rest = prefix + child.name, glob.after(child.name)
                if not rest.places or name in (MANIFEST, "files", "plugins"):
                    continue
                if not os.path.isdir(child):  # noqa: PTH112 - as above
                    if rest.is_matched and is_manifest(name) and _real(child) != self.found[MANIFEST][0]:
                        self.add(name, child)
                elif rest.goes_deeper and (folder := self._visit(name, child)):
                    if folder in above:
                        self.faults[name] = _LOOP
                    elif (folders := folders + 1) > _MOST_FOLDERS:
                        self.faults[pattern] = f"searches more than {_MOST_FOLDERS} folders; narrow it"
                        return
                    else:
                        waiting.append((f"{name}/", rest, (*above, folder)))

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
