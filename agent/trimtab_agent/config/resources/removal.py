"""Clears a path, keeping a backup of each file that goes."""

import errno
import os

from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.node import ABSENT, DEVICE, DIRECTORY, FILE, Node
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.setting import Failed, Missing
from trimtab_agent.config.engine.walk import join

MOST_KEPT_OF_A_TREE = 200  # or one tree would push out every other backup


def require_replaceable(run: Run, path: str, node: Node) -> None:
    if node.kind == DEVICE:
        raise Failed(f"{path} is a device, and is left alone.")
    if node.kind == DIRECTORY and any(
        join(path, name) not in run.forecast.removed for name in os.listdir(node.descriptor)
    ):
        raise Missing(f"{path} is a directory that is not empty.")


def keep_backup(run: Run, path: str, node: Node) -> None:
    # What has other hard links lives on under those.
    if node.kind == FILE and not node.may_be_planted and not backups.keep_node(run.setting.backups, path, node):
        run.warn(f"{path} was too large to keep a backup of.")


class Removal:
    def __init__(self, run: Run, path: str, recursive: bool) -> None:
        self._run, self._path, self._recursive = run, path, recursive
        self._files = 0

    def remove(self, path: str, node: Node) -> None:
        if node.kind == DIRECTORY:
            self._remove_directory(path, node)
        elif node.kind != ABSENT:
            self._keep(path, node)
            os.unlink(node.name, dir_fd=node.folder.descriptor)

    def _keep(self, path: str, node: Node) -> None:
        self._files += node.kind == FILE
        if self._files > MOST_KEPT_OF_A_TREE:
            self._run.warn(f"Only the first {MOST_KEPT_OF_A_TREE} files of {self._path} were kept as backups.")
        else:
            keep_backup(self._run, path, node)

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
