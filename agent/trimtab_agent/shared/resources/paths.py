"""The types that are known by a path."""

from typing import Any, Self

from trimtab_agent.shared.manifest.acl_entries import read_entries
from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.manifest.limits import LONGEST_PATH
from trimtab_agent.shared.manifest.lines import read_line, read_match
from trimtab_agent.shared.manifest.permissions import read_mode
from trimtab_agent.shared.manifest.system_folders import is_system_folder
from trimtab_agent.shared.manifest.validators import read_validator
from trimtab_agent.shared.resources.base import COMMON_KEYS, Base, Common
from trimtab_agent.shared.text import quoted


class Owned(Base, frozen=True, kw_only=True):
    """None leaves a property as it is found. A name or a number is text either way."""

    mode: int | None = None
    owner: str | None = None
    group: str | None = None


class File(Owned, frozen=True, kw_only=True, tag="file"):
    content: str | None = None  # inline, or a template's result
    source: str | None = None  # the SHA-256 of a file of the revision; with neither, the content is left alone
    validate: tuple[str, ...] = ()  # a command in which %s stands for a copy of the new content

    provider = "paths"
    shown_keys = COMMON_KEYS | {"path", "source", "template", "mode", "owner", "group"}
    secret_keys = ("content", "validate")
    secret_property = "content"

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        given = [key for key in ("content", "source", "template") if key in form.values]
        if len(given) > 1:
            form.refuse(given[1], f"cannot be used with {given[0]}; keep one")
        content, validate = form.text("content"), read_validator(form)
        if common["absent"]:
            content, validate = None, ()
        elif validate and not given:
            form.refuse("validate", "has no new content to test; add content, source or template, or drop it")
        return cls(path=_path(form), content=content, validate=validate, **_ownership(form), **common)


class Directory(Owned, frozen=True, kw_only=True, tag="directory"):
    """What its `source` holds is in the catalog as resources of their own."""

    recursive: bool = False  # when absent: remove it with all that it holds
    purge: bool = False  # what no resource declares leaves it
    purged_with: str = ""  # the directory whose source it is a folder of, if that is purged

    provider = "paths"
    shown_keys = COMMON_KEYS | {"path", "mode", "owner", "group", "recursive", "source", "file_mode", "purge"}

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        recursive = form.flag("recursive")
        if recursive and not common["absent"]:
            cure = 'drop it, or add "ensure: absent"'
            form.refuse("recursive", f"only removes a directory with all that it holds; {cure}")
        path, purge = _path(form), form.flag("purge")
        if purge and common["absent"]:
            form.refuse("purge", 'is for a directory that stays; to remove it whole, write "recursive: true" instead')
        elif purge and path and is_system_folder(path):
            form.refuse("purge", f"would empty the system directory {quoted(path)}; purge a directory of your own")
        if "file_mode" in form.values and "source" not in form.values:
            form.refuse("file_mode", "is for the files of a source; add source, or use mode")
        return cls(path=path, recursive=recursive, purge=purge, **_ownership(form), **common)


class Line(Base, frozen=True, kw_only=True, tag="line"):
    """Its `path` is the file's. Within that it is known by its match, or else by its text."""

    line: str = ""
    match: str = ""  # a regular expression for the lines that it replaces or removes
    validate: tuple[str, ...] = ()

    provider = "line"
    shown_keys = COMMON_KEYS | {"path", "match"}
    secret_keys = ("line", "validate")
    secret_property = "line"
    leftover_message = 'A line of it was changed, and stays so. "trimtab-agent backups" lists what was kept of it.'

    @property
    def key(self) -> str:
        return f"line:{self.path} " + (f"~{self.match}" if self.match else f"={self.line}")

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        if not (common["absent"] and "match" in form.values):
            form.require("line")
        if common["sensitive"] and "match" not in form.values:
            form.refuse("sensitive", "needs match too, by which a line is known without its text; add one")
        path, line, match = _path(form), read_line(form), read_match(form)
        return cls(path=path if line or match else "", line=line, match=match, validate=read_validator(form), **common)


class Link(Base, frozen=True, kw_only=True, tag="link"):
    target: str = ""

    provider = "paths"
    shown_keys = COMMON_KEYS | {"path"}
    secret_keys = ("target",)
    secret_property = "target"

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        if not common["absent"]:
            form.require("target")
        return cls(path=_path(form), target=form.name("target", LONGEST_PATH), **common)


class Acl(Base, frozen=True, kw_only=True, tag="acl"):
    """All the named entries that the path is to have. When absent, it has none."""

    entries: tuple[str, ...] = ()  # sorted, each as [default:]user|group|mask|other:[NAME]:rwx

    provider = "acl"
    shown_keys = COMMON_KEYS | {"path"}
    secret_keys = ("entries",)
    secret_property = "entries"
    main_property = "entries"
    leftover_message = "Its entries were changed, and stay so."

    @classmethod
    def read(cls, form: Form, common: Common) -> "Acl":
        if not common["absent"]:
            form.require("entries")
        entries = read_entries(form)
        if common["absent"]:
            entries = ()
        is_full = any(entry.startswith(("user::", "group::", "other::")) or entry.endswith("X") for entry in entries)
        return (FullAcl if is_full else Acl)(path=_path(form), entries=entries, **common)


class FullAcl(Acl, frozen=True, kw_only=True, tag="full_acl"):
    """Has base entries, such as `other::---`, or the right X.

    Its tag makes an agent that would pass those over refuse the catalog, and ask to be upgraded.
    """

    @property
    def type(self) -> str:
        return "acl"


def _path(form: Form) -> str:
    form.require("path")
    return form.path("path")


def _ownership(form: Form) -> dict[str, Any]:
    return {"mode": read_mode(form), "owner": form.account("owner") or None, "group": form.account("group") or None}
