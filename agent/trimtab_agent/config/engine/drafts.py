"""Makes things under a temporary name, and renames them into place once they are whole."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Sequence

import msgspec

from trimtab_agent.config.engine.attributes import Attributes, give
from trimtab_agent.config.engine.node import ABSENT, DIRECTORY, FILE, Node
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.engine.walk import Folder, join, walk
from trimtab_agent.system.durable import sync_path


def draft_name() -> str:
    return f".trimtab-{os.urandom(8).hex()}.tmp"


def put_file(node: Node, draft: str, chunks: Sequence[bytes], attributes: Attributes) -> None:
    try:
        _replace_file(node, draft, chunks, attributes)
    except OSError as error:
        # A mount point cannot be renamed over, and may be writable in a directory that is not.
        if node.kind != FILE or error.errno not in (errno.EBUSY, errno.EROFS):
            raise
        _overwrite(node, chunks, attributes)


def _overwrite(node: Node, chunks: Sequence[bytes], attributes: Attributes) -> None:
    flags = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    try:
        descriptor = os.open(node.name, flags, dir_fd=node.folder.descriptor)
    except OSError as error:
        if error.errno != errno.EROFS:
            raise
        raise Failed(
            f"{node.path} is mounted read-only. Mount it writable, or manage it where it comes from."
        ) from None
    with open(descriptor, "wb") as file:
        if not os.path.sameopenfile(descriptor, node.descriptor):
            raise Failed(f"{node.path} was replaced while it was being written.")
        give(descriptor, attributes)  # first, so that a secret is never under the old mode
        file.writelines(chunks)
        file.truncate()
        give(descriptor, attributes)  # a write drops setuid and capabilities
        os.fsync(descriptor)


def _replace_file(node: Node, draft: str, chunks: Sequence[bytes], attributes: Attributes) -> None:
    with _drafting(node, draft, is_directory=False):
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW
        with open(os.open(draft, flags, 0o600, dir_fd=node.folder.descriptor), "wb") as file:
            file.writelines(chunks)
            file.flush()
            give(file.fileno(), attributes)
            os.fsync(file.fileno())


def put_link(node: Node, draft: str, target: str) -> None:
    with _drafting(node, draft, is_directory=False):
        os.symlink(target, draft, dir_fd=node.folder.descriptor)


def put_directory(node: Node, draft: str, attributes: Attributes, inherit_setgid: bool = True) -> None:
    with _drafting(node, draft, is_directory=True):
        os.mkdir(draft, 0o700, dir_fd=node.folder.descriptor)
        with Node(node.folder, draft) as made:
            if made.kind != DIRECTORY or os.listdir(made.descriptor) or not _is_ours(made):
                raise Failed(f"{node.path} was replaced while it was being made.")
            inherited = made.status.st_mode & stat.S_ISGID if inherit_setgid else 0
            give(made.descriptor, msgspec.structs.replace(attributes, mode=attributes.mode | inherited))


def _is_ours(node: Node) -> bool:
    return node.folder.trusted or node.status.st_uid == os.geteuid()


def make_rest(folder: Folder, draft: str, attributes: Attributes) -> None:
    """Makes the directories that `folder` lacks, and moves it on to the last."""
    while folder.rest:
        name = folder.rest[0]
        put_directory(Node(Folder(folder.descriptor, folder.path, [], folder.trusted), name), draft, attributes)
        inner = os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=folder.descriptor)
        os.close(folder.descriptor)
        folder.descriptor, folder.path, folder.rest = inner, join(folder.path, name), folder.rest[1:]


@contextlib.contextmanager
def _drafting(node: Node, draft: str, is_directory: bool) -> Iterator[None]:
    inside = node.folder.descriptor
    try:
        yield
        # A rename cannot put a directory in a file's place, or the other way round.
        if node.kind != ABSENT and is_directory != (node.kind == DIRECTORY):
            (os.unlink if is_directory else os.rmdir)(node.name, dir_fd=inside)
        os.rename(draft, node.name, src_dir_fd=inside, dst_dir_fd=inside)
    except BaseException:
        _discard(inside, draft)
        raise
    with contextlib.suppress(PermissionError):  # a directory that can be written and not listed
        sync_path(".", inside)


def clear_draft(folder: str, draft: str) -> None:
    """If `folder` was still being made, the draft is in the last directory that there is."""
    with walk(folder) as reached:
        _discard(reached.descriptor, draft)


def _discard(inside: int, draft: str) -> None:
    with contextlib.suppress(OSError):
        try:
            os.unlink(draft, dir_fd=inside)
        except IsADirectoryError:
            os.rmdir(draft, dir_fd=inside)
