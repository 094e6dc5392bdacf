"""A revision that has been read and checked. It is never changed, so it can be cached and shared by threads."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import msgspec

from trimtab_agent.shared.manifest.problems import MANIFEST
from trimtab_agent.shared.manifest.redaction import ManifestText
from trimtab_agent.shared.resources import Resource

if TYPE_CHECKING:
    from trimtab_agent.shared.manifest.templates import Template


class Match(msgspec.Struct, frozen=True):
    names: tuple[str, ...] = ("*",)  # globs in lower case, of which one must fit
    labels: dict[str, str] = {}

    def selects(self, host: str, labels: Mapping[str, str]) -> bool:
        return self.labels.items() <= labels.items() and self._fits(host.lower())

    def covers(self, other: "Match") -> bool:
        """Whether it surely selects every host that the other does."""
        return self.labels.items() <= other.labels.items() and all(map(self._covers_glob, other.names))

    def _fits(self, host: str) -> bool:
        return any(fnmatchcase(host, name) for name in self.names)

    def _covers_glob(self, glob: str) -> bool:
        # Only a star can stand for the other glob's wildcards.
        if glob in self.names or "*" in self.names:
            return True
        if "[" in glob:
            return False
        return any(fnmatchcase(glob, name) for name in self.names if "*" not in glob or not {"?", "["} & set(name))


class Declaration(msgspec.Struct, frozen=True):
    resource: Resource
    line: int
    match: Match
    template: str = ""  # the path in the revision of what gives a file its content
    file: str = MANIFEST  # the manifest that `line` is in
    tree: str = ""  # the path of the directory whose `source` declares it

    def place_from(self, other: "Declaration") -> str:
        """Where it is, for a message about the other."""
        return f"on line {self.line}" + ("" if self.file == other.file else f" of {self.file}")


class Site(msgspec.Struct, frozen=True, kw_only=True):
    declarations: tuple[Declaration, ...]  # in the order of a run
    variables: dict[str, Any]
    group_variables: tuple[tuple[Match, dict[str, Any]], ...]
    templates: "dict[str, Template]"
    sources: dict[str, str]  # a path in the revision, by the SHA-256 that a File's `source` has
    plugins: dict[str, str]  # SHA-256 by file name, such as "sysctl.py"
    manifests: dict[str, ManifestText]  # by path
    secret_files: frozenset[str]  # paths in the revision, such as "files/app.key"

    def variables_for(self, host: str, labels: Mapping[str, str]) -> dict[str, Any]:
        """A group's replace the top level's, and a later group's an earlier one's."""
        variables = dict(self.variables)
        for match, own in self.group_variables:
            if match.selects(host, labels):
                variables |= own
        return variables

    @property
    def secret_keys(self) -> frozenset[str]:
        """Of the environment's secrets, those that some host's catalog may read."""
        used = {each.template for each in self.declarations if each.template and not each.resource.absent}
        return frozenset(key for path in used for key in self.templates[path].secret_keys)
