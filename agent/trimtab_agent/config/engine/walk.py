"""Reaches a directory one descriptor at a time, so that nobody can redirect the way."""

import os
import stat
from dataclasses import dataclass

from trimtab_agent.config.engine.setting import Failed, Missing

MOST_HOPS = 40
_STEP = os.O_PATH | os.O_NOFOLLOW


@dataclass
class Folder:
    """The directory that was asked for or, if `rest` is not empty, the last one reached on the way."""

    descriptor: int
    path: str
    rest: list[str]
    trusted: bool  # nobody else can change what it holds, or put another in its place
    sheltered: bool = False  # trusted, and not below a sticky directory, where another user may have made it

    def __enter__(self) -> "Folder":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)

    def require_reached(self) -> None:
        if self.rest:
            wanted = join(self.path, "/".join(self.rest))
            raise Missing(f"The parent directory {wanted} does not exist.", wanted)


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    if not path.startswith("/") or name in ("", ".") or ".." in path.split("/") or "\0" in path:
        raise Failed('The path must be absolute, lie below "/" and have no "..".')
    return folder or "/", name


def walk(path: str, *, strict: bool = False, only_trusted: bool = False) -> Folder:
    """`strict` trusts root alone, and nothing below a sticky directory. `only_trusted` stops where trust ends."""
    owners = (0,) if strict else (0, os.geteuid())
    rest, hops = _names(path), 0
    reached: list[str] = []
    descriptor = os.open("/", _STEP)
    try:
        status, anchored, sheltered = os.fstat(descriptor), True, True
        while True:
            ours = anchored and status.st_uid in owners
            trusted = ours and not status.st_mode & 0o022
            sheltered &= trusted
            here = "/" + "/".join(reached)
            if not rest or (only_trusted and not trusted):
                return Folder(descriptor, here, rest, trusted, sheltered)
            if rest[0] == "..":  # from a link's target
                rest, reached = reached[:-1] + rest[1:], []
                inner, anchored = os.open("/", _STEP), True
            else:
                try:
                    inner = os.open(rest[0], _STEP, dir_fd=descriptor)
                except FileNotFoundError:
                    if ".." in rest:
                        raise Failed(f"A link on the way to {path} leads nowhere.") from None
                    return Folder(descriptor, here, rest, trusted)
                reached.append(rest.pop(0))
                # In a sticky directory others can add entries, but cannot move ours.
                anchored = trusted or (ours and not strict and bool(status.st_mode & stat.S_ISVTX))
            os.close(descriptor)
            descriptor, status = inner, os.fstat(inner)
            if stat.S_ISLNK(status.st_mode):
                if not trusted or status.st_uid not in owners:
                    link = join(here, reached[-1])
                    raise Missing(f"{link} is a link that another user could have planted.", link)
                if (hops := hops + 1) > MOST_HOPS:
                    raise Failed(f"There are too many links on the way to {path}.")
                target = os.readlink("", dir_fd=descriptor)
                rest, reached = ([] if target.startswith("/") else reached[:-1]) + _names(target) + rest, []
                inner = os.open("/", _STEP)
                os.close(descriptor)
                descriptor, status, anchored = inner, os.fstat(inner), True
            elif not stat.S_ISDIR(status.st_mode):
                blocking = join(here, reached[-1])
                raise NotADirectory(f"{blocking} is not a directory.", blocking)
    except BaseException:
        os.close(descriptor)
        raise


class NotADirectory(Missing):
    pass


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]
