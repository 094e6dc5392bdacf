"""Whatever is found under one name in a directory, held open so that it cannot be swapped."""

import hashlib
import os
import stat
from collections.abc import Iterator

from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.engine.walk import Folder, join

ABSENT, FILE, DIRECTORY, LINK, DEVICE = "absent", "file", "directory", "link", "device"
LARGEST_HASHED = 2**30  # a user can make a sparse file of any size
_CHUNK = 2**18
_KINDS = {
    stat.S_IFREG: FILE,
    stat.S_IFDIR: DIRECTORY,
    stat.S_IFLNK: LINK,
    stat.S_IFIFO: "fifo",
    stat.S_IFSOCK: "socket",
}


class Node:
    def __init__(self, folder: Folder, name: str) -> None:
        self.folder, self.name = folder, name
        self.kind = ABSENT
        self._descriptor: int | None = None
        if not folder.rest:
            try:
                self.status = self._look()
            except FileNotFoundError:
                return
            self.kind = _KINDS.get(stat.S_IFMT(self.status.st_mode), DEVICE)

    def __enter__(self) -> "Node":
        return self

    def __exit__(self, *_: object) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _look(self) -> os.stat_result:
        return os.stat(self.name, dir_fd=self.folder.descriptor, follow_symlinks=False)

    @property
    def path(self) -> str:
        return join(self.folder.path, "/".join([*self.folder.rest, self.name]))

    @property
    def may_be_planted(self) -> bool:
        return self.kind == FILE and self.status.st_nlink > 1 and not self.folder.trusted

    def refuse_if_planted(self) -> None:
        if self.may_be_planted:
            raise Failed(f"{self.path} has other hard links, and another user could have planted it.")

    @property
    def descriptor(self) -> int:
        """Of a file or directory. All reading, and every change in place, goes through this."""
        if self._descriptor is None:
            self.refuse_if_planted()
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
            descriptor = os.open(self.name, flags, dir_fd=self.folder.descriptor)
            try:
                # Looking again catches a hard link that was taken away just as its links were counted.
                views = [os.fstat(descriptor)] if self.folder.trusted else [os.fstat(descriptor), self._look()]
                if any(self._identity(view) != self._identity(self.status) for view in views):
                    raise Failed(f"{self.path} was replaced while it was being read.")
            except BaseException:
                os.close(descriptor)
                raise
            self._descriptor = descriptor
        return self._descriptor

    def _identity(self, status: os.stat_result) -> tuple[int, ...]:
        return status.st_dev, status.st_ino, stat.S_IFMT(status.st_mode), status.st_nlink if self.kind == FILE else 0

    def chunks(self, most: int) -> Iterator[bytes]:
        offset = 0
        while offset < most and (chunk := os.pread(self.descriptor, min(_CHUNK, most - offset), offset)):
            offset += len(chunk)
            yield chunk

    def read(self, most: int) -> bytes:
        return b"".join(self.chunks(most))

    def digest(self) -> str:
        if self.status.st_size > LARGEST_HASHED:
            return f"{self.status.st_size} bytes"
        digest = hashlib.sha256()
        for chunk in self.chunks(self.status.st_size + 1 if self.status.st_size else _CHUNK):
            digest.update(chunk)
        return f"sha256:{digest.hexdigest()}"

    def require_unchanged(self) -> None:
        """Before an edit replaces it, which would lose what another program has written since it was read."""
        now, then = self._look(), self.status
        if (now.st_ino, now.st_size, now.st_mtime_ns) != (then.st_ino, then.st_size, then.st_mtime_ns):
            raise Failed(f"{self.path} was changed while it was being edited. The next run tries again.")

    def inside(self) -> Folder:
        """Of a directory. It lasts as long as this node."""
        is_ours = self.status.st_uid in (0, os.geteuid()) and not self.status.st_mode & 0o022
        return Folder(self.descriptor, self.path, [], self.folder.trusted and is_ours)

    def target(self) -> str:
        return os.readlink(self.name, dir_fd=self.folder.descriptor)


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
