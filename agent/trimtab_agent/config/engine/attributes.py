"""A file's owner, mode, ACL and other extended attributes, and how to set them without a moment of wider access."""

import errno
import os
import stat

import msgspec

from trimtab_agent.config.engine import posix_acl

KEEP = -1  # as chown has it
_CAPABILITY = b"security.capability"
_OF_THE_CONTENT = {"security.ima", "security.evm"}


class Attributes(msgspec.Struct, frozen=True):
    mode: int
    uid: int = KEEP
    gid: int = KEEP
    extended: list[tuple[bytes, bytes]] | None = None  # None leaves what a new file inherits


def attributes_of(descriptor: int) -> Attributes:
    status = os.fstat(descriptor)
    try:
        names = os.listxattr(descriptor)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        names = []
    extended = [(os.fsencode(name), os.getxattr(descriptor, name)) for name in names if name not in _OF_THE_CONTENT]
    return Attributes(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, extended)


def without_privilege(old: Attributes) -> Attributes:
    """What chown takes from a file, or a user's setuid program could become root's."""
    extended = [each for each in old.extended or () if each[0] != _CAPABILITY]
    return Attributes(old.mode & ~(stat.S_ISUID | stat.S_ISGID), old.uid, old.gid, extended)


def give(descriptor: int, wanted: Attributes) -> None:
    status = os.fstat(descriptor)
    if wanted.uid not in (KEEP, status.st_uid) or wanted.gid not in (KEEP, status.st_gid):
        narrow = stat.S_IMODE(status.st_mode) & wanted.mode
        if wanted.extended is None:
            os.fchmod(descriptor, narrow)
        try:
            os.fchown(descriptor, wanted.uid, wanted.gid)
        except PermissionError as error:
            what = "group" if wanted.uid in (KEEP, status.st_uid) else "owner"
            cure = ". That needs an agent that runs as root" if os.geteuid() else ""
            raise PermissionError(error.errno, f"Setting the {what} failed: {error.strerror}{cure}") from None
    if wanted.extended is not None:
        table: posix_acl.Table = {}
        for name, value in wanted.extended:
            if name == posix_acl.ACCESS.encode():
                table = posix_acl.with_mode(posix_acl.decode(value), wanted.mode)
            else:
                os.setxattr(descriptor, name, value)
        posix_acl.write(descriptor, posix_acl.ACCESS, table)
    os.fchmod(descriptor, wanted.mode)
