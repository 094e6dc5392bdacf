"""Where a change to each resource would show. A run writes this down, so that the daemon never holds a catalog."""

import contextlib
from collections.abc import Iterable
from enum import IntFlag

import msgspec

from trimtab_agent.config.folder import ConfigData

FILE = "watchlist.json"


class Aspect(IntFlag):
    """What matters of a path, besides its type, mode and owner."""

    NONE = 0
    CONTENT = 1
    ENTRIES = 2
    ACL = 4


class Watchlist(msgspec.Struct, frozen=True):
    paths: dict[str, int] = {}  # the aspects of each
    polled: dict[str, list[str]] = {}  # names by type, of what has no path

    @classmethod
    def of(cls, places: Iterable["Place"]) -> "Watchlist":
        paths: dict[str, int] = {}
        polled: dict[str, list[str]] = {}
        for place in places:
            if place.is_path:
                paths[place.where] = paths.get(place.where, 0) | place.aspects.value
                paths |= dict.fromkeys(place.purged_below, Aspect.ENTRIES.value)
            else:
                polled.setdefault(place.where, []).append(place.subject)
        return cls(paths, polled)


class Place(msgspec.Struct, frozen=True):
    subject: str  # the `path` of the resource's events
    where: str  # a path, or for a polled resource its type
    aspects: Aspect = Aspect.NONE
    purged_below: tuple[str, ...] = ()  # folders that nothing declares, which its purge enters

    @property
    def is_path(self) -> bool:
        return self.where.startswith("/")


def read(folder: ConfigData) -> Watchlist | None:
    return folder.recall(FILE, Watchlist)


def write(folder: ConfigData, places: Iterable[Place]) -> None:
    with contextlib.suppress(OSError):  # a full disk is no reason to fail the run
        folder.keep(FILE, Watchlist.of(places))
