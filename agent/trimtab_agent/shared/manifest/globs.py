"""The patterns of `include`. They are matched one name at a time, so that a folder and a revision agree."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

_ANY_DEPTH = "**"


class Glob(NamedTuple):
    """What is left to match: the parts of the pattern, and the places in it that the names so far can lead to."""

    parts: tuple[str, ...]
    places: frozenset[int]

    @classmethod
    def of(cls, pattern: str) -> "Glob":
        return cls._at(tuple(pattern.split("/")), {0})

    @classmethod
    def _at(cls, parts: tuple[str, ...], places: set[int]) -> "Glob":
        for place, part in enumerate(parts):
            if part == _ANY_DEPTH and place in places:
                places.add(place + 1)
        return cls(parts, frozenset(places))

    @property
    def is_matched(self) -> bool:
        return len(self.parts) in self.places

    @property
    def goes_deeper(self) -> bool:
        return any(place < len(self.parts) for place in self.places)

    def after(self, name: str) -> "Glob":
        fitting = (place for place in self.places if place < len(self.parts) and _fits(name, self.parts[place]))
        return self._at(self.parts, {place + (self.parts[place] != _ANY_DEPTH) for place in fitting})

    def matches(self, path: str) -> bool:
        rest = self
        for name in path.split("/"):
            if not (rest := rest.after(name)).places:
                return False
        return rest.is_matched


def has_wildcard(pattern: str) -> bool:
    return re.search(r"[*?\[]", pattern) is not None


def _fits(name: str, part: str) -> bool:
    """As in a shell, a wildcard passes over hidden names, such as an editor's lock file."""
    return name == part or (fnmatchcase(name, part) and (part.startswith(".") or not name.startswith(".")))
