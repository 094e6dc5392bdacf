"""Clears a path, keeping a backup of each file that goes."""

import errno
import os

from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.node import ABSENT, DEVICE, DIRECTORY, FILE, Node
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.setting import Failed, Missing
from trimtab_agent.config.engine.walk import join


def require_replaceable(run: Run, path: str, node: Node) -> None:
    if node.kind == DEVICE:
        raise Failed(f"{path} is a device, and is left alone.")
    if node.kind == DIRECTORY and any(
        join(path, name) not in run.forecast.removed for name in os.listdir(node.descriptor)
    ):
        raise Missing(f"{path} is a directory that is not empty.")


def keep_backup(run: Run, path: str, node: Node, pool: backups.Pool = backups.Pool.USUAL) -> None:
    if _is_kept(node) and not backups.keep_node(run.setting.backups, path, node, pool):
        run.warn(f"{path} was too large to keep a backup of.")


def _is_kept(node: Node) -> bool:
    """What has other hard links lives on under those."""
    return node.kind == FILE and not node.may_be_planted


class Removal:
    def __init__(self, run: Run, path: str, recursive: bool) -> None:
        self._run, self._path, self._recursive = run, path, recursive

    def remove(self, path: str, node: Node) -> None:
        if node.kind == DIRECTORY:
            self._remove_directory(path, node)
        elif node.kind != ABSENT:
            self._keep(path, node)
            os.unlink(node.name, dir_fd=node.folder.descriptor)

    def _keep(self, path: str, node: Node) -> None:
        run = self._run
        if path == self._path or not _is_kept(node) or node.status.st_size > backups.LARGEST_FILE:
            keep_backup(run, path, node)
            return
        files, size = run.removed_in_trees
        if files < backups.MOST_IN_BULK and (size := size + backups.stored_size(path, node)) <= backups.MOST_BYTES:
            run.removed_in_trees = files + 1, size
            keep_backup(run, path, node, backups.Pool.TREES)
        else:
            run.warn(
                f"Some files of {self._path} have no backup: one run keeps {backups.MOST_IN_BULK:,} files and "
                f"{backups.MOST_BYTES // 2**20} MiB from recursive removals."
            )

    def _remove_directory(self, path: str, node: Node) -> None:
        # Trying first finds every mount point, even a bind mount of the same file system.
        try:
            os.rmdir(node.name, dir_fd=node.folder.descriptor)
            return
        except OSError as error:
            if error.errno == errno.EBUSY:
                raise Failed(f"{path} is a mount point, and is left alone.") from None
            if error.errno != errno.ENOTEMPTY or not self._recursive:
                raise
        if node.status.st_dev != os.fstat(node.folder.descriptor).st_dev:
            raise Failed(f"{path} is on another file system, and is left alone.")
        inside = node.inside()
        for name in sorted(os.listdir(node.descriptor)):
            with Node(inside, name) as child:
                self.remove(join(path, name), child)
        os.rmdir(node.name, dir_fd=node.folder.descriptor)
