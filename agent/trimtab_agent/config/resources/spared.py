"""What a purge leaves: each path that the catalog names, each mount, and the way to them."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from weakref import WeakKeyDictionary

from trimtab_agent.config.engine.node import DIRECTORY, FILE, LINK
from trimtab_agent.config.engine.order import key_file_path
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.walk import join
from trimtab_agent.shared.resources import Acl, AuthorizedKey, Command, Directory, File, Line, Link, Resource


class Spared:
    """By real path, since a catalog may reach one directory through several links."""

    def __init__(self, run: Run) -> None:
        self.mounts = mount_points()
        self.whole = set(self.mounts)  # with all that they hold
        self.declared: dict[str, set[str]] = defaultdict(set)  # names, by directory
        self.above_mounts = {join(*step) for path in self.mounts for step in _steps(path)}
        real = functools.cache(os.path.realpath)
        parents = set()
        for path in {path for resource in run.catalog.values() for path in _paths_of(resource)}:
            parent, name = next(_steps(path))
            self.whole.add(join(real(parent), name))
            self.declared[real(parent)].add(name)
            parents |= {parent, real(parent)}
        for folder, name in {step for parent in parents for step in _steps(parent)}:
            self.declared[real(folder)].add(name)


_of_runs: WeakKeyDictionary[Run, tuple[int, Spared]] = WeakKeyDictionary()


def spared_in(run: Run) -> Spared:
    """Worked out again only after a change that may have made or removed a link or a mount."""
    events, (seen, spared) = run.outcome.events, _of_runs.get(run, (0, None))
    if spared is None or any(each.type not in (FILE, DIRECTORY) or each.before == LINK for each in events[seen:]):
        spared = Spared(run)
    _of_runs[run] = len(events), spared
    return spared


def _paths_of(resource: Resource) -> list[str]:
    if isinstance(resource, File | Directory | Link | Acl | Line):
        return [resource.path]
    if isinstance(resource, AuthorizedKey):
        path = key_file_path(resource)
    else:
        path = resource.creates if isinstance(resource, Command) else getattr(resource, "home", None) or ""
    return [path] if path.startswith("/") and path.strip("/") else []


def _steps(path: str) -> Iterator[tuple[str, str]]:
    """Each directory on the way, and the name that is taken in it."""
    while path.strip("/"):
        path, _, name = path.rpartition("/")
        yield path or "/", name


def mount_points() -> set[str]:
    """Unlike device numbers, this shows a bind mount of the same file system."""
    rows = Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]
    escaped = (row.split(b" ")[4] for row in rows)
    return {os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), each)) for each in escaped}
