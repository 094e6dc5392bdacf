"""Removes from a directory what no resource declares."""

import os
import sys
from collections.abc import Iterator

from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.events import Change
from trimtab_agent.config.engine.labels import label_stray
from trimtab_agent.config.engine.node import ABSENT, DIRECTORY, FILE, LINK, Node
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.engine.step import Step
from trimtab_agent.config.engine.walk import join
from trimtab_agent.config.resources.removal import Removal
from trimtab_agent.config.resources.spared import spared_in
from trimtab_agent.shared.manifest.system_folders import is_system_folder
from trimtab_agent.shared.resources import Directory
from trimtab_agent.shared.runs import CORRECTIVE
from trimtab_agent.shared.text import storable

PURGE = "purge"
MOST_LISTED = 100


class Purge:
    def __init__(self, step: Step, resource: Directory, node: Node) -> None:
        self._step, self._path, self._node = step, resource.path, node
        self._spared = spared_in(step.run)
        self.declared = sorted(map(storable, self._declared_below(node.path, "")))  # what the records keep
        self._strays: dict[str, str] = {}  # each one's kind, by its path within the directory
        _require_purgeable(step, resource.path, node.path)
        if node.kind == DIRECTORY and not self._is_behind_a_mount(resource):
            self._strays = {name: stray.kind for name, stray in self._find(node, "")}

    def _declared_below(self, folder: str, prefix: str) -> Iterator[str]:
        for name in self._spared.declared.get(folder, ()):
            yield prefix + name
            if join(folder, name) not in self._spared.whole:
                yield from self._declared_below(join(folder, name), f"{prefix}{name}/")

    def _is_behind_a_mount(self, resource: Directory) -> bool:
        """For a folder of a source tree, which is purged only as a part of that tree."""
        top = resource.purged_with and f"{os.path.realpath(resource.purged_with)}/"
        here = f"{self._node.path}/"
        return bool(top) and any(each.startswith(top) and here.startswith(f"{each}/") for each in self._spared.mounts)

    def _find(self, node: Node, prefix: str) -> Iterator[tuple[str, Node]]:
        run, spared, inside = self._step.run, self._spared, node.inside()
        for name in sorted(os.listdir(node.descriptor)):
            real, path = join(inside.path, name), join(self._path, prefix + name)
            file = run.catalog.get(f"file:{path}")  # a directory in its place has to be emptied
            is_entered = real not in spared.whole or (file and not file.absent and real not in spared.mounts)
            if not is_entered or path in run.forecast.removed:
                continue
            with Node(inside, name) as child:
                if name in spared.declared.get(inside.path, ()) or real in spared.above_mounts:
                    if child.kind == DIRECTORY:
                        yield from self._find(child, f"{prefix}{name}/")
                elif child.kind != ABSENT:
                    yield prefix + name, child

    def changes(self) -> list[Change]:
        last, lost = self._last_declared(), self._step.history.entry.lost
        labels = {name: label_stray(storable(name), last, lost=lost) for name in self._strays}
        names = sorted(labels, key=lambda name: labels[name] != CORRECTIVE)  # drift is never left off the list
        changes = [
            Change(PURGE, labels[name], join(self._path, name), ABSENT, message=f"No resource declares this {kind}.")
            for name, kind in ((name, self._strays[name]) for name in names[:MOST_LISTED])
        ]
        if rest := names[MOST_LISTED:]:
            changes.append(Change(PURGE, labels[rest[0]], message=f"No resource declares {len(rest)} more."))
        return changes

    def _last_declared(self) -> set[str] | None:
        """None if the last run did not purge. Of a sensitive directory's list, the records have only a hash."""
        history, earlier = self._step.history, self._step.run.records.earlier_keys
        if PURGE not in history.entry.baselines:
            return None
        managed = [name for name, kind in self._strays.items() if f"{kind}:{join(self._path, name)}" in earlier]
        return {*map(storable, managed), *(history.last_wish(PURGE) or ())}

    def require_room(self) -> None:
        """Nobody named what a purge removes, so it removes nothing unless backups can hold all of it."""
        run = self._step.run
        files, size = run.purged
        for path, node in (each for stray in self._announced() for each in self._contents(*stray)):
            _require_small(path, node)
            files, size = files + 1, size + backups.stored_size(path, node)
            if files > backups.MOST_IN_BULK or size > backups.MOST_BYTES:
                raise Failed(
                    f"Nothing is purged, as backups hold only {backups.MOST_IN_BULK:,} files and "
                    f"{backups.MOST_BYTES // 2**20} MiB from one run's purges, and {path} would be beyond that. "
                    'Move strays away, or declare their directory with "ensure: absent" and "recursive: true".'
                )
        run.purged = files, size

    def _contents(self, path: str, node: Node) -> Iterator[tuple[str, Node]]:
        if _needs_backup(node):
            yield path, node
        elif node.kind == DIRECTORY:
            inside = node.inside()
            for name in sorted(os.listdir(node.descriptor)):
                with Node(inside, name) as child:
                    yield from self._contents(join(path, name), child)

    def forecast(self) -> None:
        self._step.run.forecast.removed.update(join(self._path, name) for name in self._strays)

    def carry_out(self) -> None:
        removal = _StrayRemoval(self._step.run, self._path, recursive=True)
        for path, stray in self._announced():
            removal.remove(path, stray)

    def _announced(self) -> Iterator[tuple[str, Node]]:
        """And not what has appeared since."""
        for name, stray in self._find(self._node, "") if self._strays else ():
            if name in self._strays:
                yield join(self._path, name), stray


class _StrayRemoval(Removal):
    def _keep(self, path: str, node: Node) -> None:
        if _needs_backup(node):
            _require_small(path, node)  # it may have grown
            backups.keep_node(self._run.setting.backups, path, node, backups.Pool.PURGED)


def _needs_backup(node: Node) -> bool:
    """What another user may have linked here is never read. It lives on under its other hard links."""
    return node.kind in (FILE, LINK) and not node.may_be_planted


def _require_small(path: str, node: Node) -> None:
    if node.status.st_size > backups.LARGEST_FILE:
        cure = 'Move it away, or declare it: as it is to keep it, or with "ensure: absent" to remove it all the same.'
        raise Failed(f"The purge stops at {path}, which is too large to keep a backup of. {cure}")


def _require_purgeable(step: Step, path: str, real: str) -> None:
    said = path if path == real else f"{path}, which leads to {real},"
    if is_system_folder(real):
        raise Failed(f"{said} is a system directory, and is never purged. Purge a directory of your own.")
    setting = step.run.setting
    data = os.path.commonpath([setting.records.absolute(), setting.backups.absolute()])
    for own in map(os.path.realpath, (data, sys.prefix, __file__)):
        if f"{own}/".startswith(f"{real}/"):
            raise Failed(f"{said} holds the agent's own files, and is never purged.")
    if real.startswith(f"{os.path.realpath(data)}/"):
        raise Failed(f"{said} is among the agent's own files, and is never purged.")
