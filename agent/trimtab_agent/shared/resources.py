"""The resource types. Each class has a type's fields on the wire, how a manifest gives them, and what applies it.

A type's `read` checks and normalises every value. What it returns is fit to use only if it noted no problem.
"""

import base64
from typing import Any, ClassVar, Self, get_args

import msgspec

from trimtab_agent.shared.manifest.acl_entries import read_entries
from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.manifest.limits import LONGEST_PATH
from trimtab_agent.shared.manifest.lines import read_line, read_match
from trimtab_agent.shared.manifest.nodes import Pairs, plain_json
from trimtab_agent.shared.manifest.permissions import read_mode
from trimtab_agent.shared.manifest.problems import Problem
from trimtab_agent.shared.manifest.system_folders import is_system_folder
from trimtab_agent.shared.manifest.validators import read_validator
from trimtab_agent.shared.ssh_keys import PublicKey, are_known_options, is_private_key, parse_public_key, why_not_a_key
from trimtab_agent.shared.text import is_one_line, quoted

LONGEST_KEY_LINE = 16 * 1024
COMMON_KEYS = frozenset({"type", "ensure", "requires", "sensitive"})
_GUARDS = ("creates", "unless", "only_if", "on_change")
_OPTIONS_RULE = 'must be ones that sshd knows, on one line with no space after a comma, like no-pty,from="10.0.0.0/8"'
Common = dict[str, Any]  # the arguments that every resource takes


class Base(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    path: str  # what it is known by within its type: a path, or for a type that has none, a name
    origin: str = ""  # such as "site.yaml:12"
    absent: bool = False
    requires: tuple[str, ...] = ()  # keys of earlier resources
    sensitive: bool = False

    provider: ClassVar[str]  # the module of config/resources whose `apply` brings it about
    shown_keys: ClassVar[frozenset[str]]  # in a manifest: which thing it is, and whose. `sensitive` hides the rest.
    secret_keys: ClassVar[tuple[str, ...] | None] = ()  # the rest, or None if it takes any key
    secret_property: ClassVar[str] = ""  # where a later run could read a secret back from the host
    main_property: ClassVar[str] = "ensure"  # what an event names if nothing was compared
    runs_code: ClassVar[bool] = False  # so a change to it may change anything on the host
    outlasts_catalog: ClassVar[bool] = True  # it is still there once no catalog declares it
    leftover_message: ClassVar[str] = ""  # after an abandoned revision; empty to list the changed properties

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def key(self) -> str:
        return f"{self.type}:{self.path}"

    @property
    def triggers(self) -> tuple[str, ...]:
        """The keys in `on_change`, for a type that has that field."""
        return getattr(self, "on_change", ())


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


class AuthorizedKey(Base, frozen=True, kw_only=True, tag="ssh_authorized_key"):
    """Its `path` is "FILE SHA256:fingerprint", where FILE is the target or "~user"."""

    user: str
    key_type: str
    blob: str  # in base64
    comment: str = ""
    options: str = ""  # as they stand before the key on its line
    target: str = ""  # empty for ~/.ssh/authorized_keys
    purge: bool = False  # if any key of a file says so, keys that none declares leave that file

    provider = "authorized_keys"
    shown_keys = COMMON_KEYS | {"user", "target", "purge"}
    secret_keys = ("key", "options")
    leftover_message = "It was added, changed or removed, and stays so."

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        form.require("user", "key")
        user, target, key = form.account("user"), form.path("target"), _public_key(form)
        options = ",".join(form.texts("options"))
        if options and key.options:
            form.refuse("options", "are also given before the key; keep them in one place")
        options = options or key.options
        if not is_one_line(options) or len(options) > LONGEST_KEY_LINE or not are_known_options(options):
            line = form.line("options" if "options" in form.values else "key")
            form.problems.add(line, f"the key's options {_OPTIONS_RULE}")
        return cls(
            path=f"{target or '~' + user} {key.fingerprint}" if key.blob and user else "",
            user=user,
            key_type=key.key_type,
            blob=base64.b64encode(key.blob).decode(),
            comment=key.comment,
            options=options,
            target=target,
            purge=form.flag("purge"),
            **common,
        )


class Command(Base, frozen=True, kw_only=True, tag="command"):
    """It runs when every guard that it has calls for it. Each command is an argument list."""

    run: tuple[str, ...]
    creates: str = ""
    unless: tuple[str, ...] = ()
    only_if: tuple[str, ...] = ()
    on_change: tuple[str, ...] = ()  # keys of earlier resources, which it also requires
    timeout: float = 60.0
    user: str = ""
    cwd: str = "/"
    env: dict[str, str] = {}

    provider = "command"
    shown_keys = COMMON_KEYS | {"name", "creates", "on_change", "timeout", "user", "cwd"}
    secret_keys = ("run", "unless", "only_if", "env")
    main_property = "run"
    runs_code = True
    outlasts_catalog = False
    leftover_message = "It was run, and what it did stays."

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        form.require("name")
        if not common["absent"]:
            form.require("run")
            if not any(guard in form.values and not form.is_empty_list(guard) for guard in _GUARDS):
                cure = f"add one of {', '.join(_GUARDS)}"
                form.problems.add(form.pairs.line, f"this command would run every time; {cure}")
        env = form.text_mapping("env")
        if not all(name and "=" not in name and is_one_line(name) for name in env):
            form.refuse("env", 'has a name that is empty or holds "="; write each as "NAME: value"')
        return cls(
            path=form.name("name"),
            run=form.arguments("run"),
            creates=form.path("creates"),
            unless=form.arguments("unless"),
            only_if=form.arguments("only_if"),
            timeout=form.timeout(),
            user=form.account("user"),
            cwd=form.path("cwd", may_be_root=True) or "/",
            env=env,
            **common,
        )


class CatalogService(Base, frozen=True, kw_only=True, tag="catalog_service"):
    """Its `path` is the service's ID."""

    name: str
    definition: dict[str, Any] = {}  # as in a service file

    provider = "catalog_service"
    shown_keys = COMMON_KEYS | {"name", "Name", "id", "ID"}
    secret_keys = None
    outlasts_catalog = False

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        # Consul's definitions are slow to import, and most manifests have none.
        from trimtab_agent.shared.manifest.service_definitions import read_definition

        own = {key: node for key, node in form.values.items() if key not in COMMON_KEYS}
        try:
            service_id, name, definition = read_definition(Pairs(form.pairs.line, own, form.pairs.lines), form.problems)
        except Problem as problem:
            form.problems.add(problem.line, problem.message)
            return cls(path="", name="", **common)
        return cls(path=service_id, name=name, definition=definition, **common)


class PluginResource(Base, frozen=True, kw_only=True, tag="plugin"):
    plugin: str
    properties: dict[str, Any] = {}
    on_change: tuple[str, ...] = ()  # as a command's
    has_refresh: bool = False  # or else `on_change` calls write
    timeout: float | None = None  # for each call

    provider = "plugin"
    shown_keys = COMMON_KEYS | {"name"}
    secret_keys = None
    secret_property = "ensure"  # stands for its properties, where those are not known
    runs_code = True

    @property
    def type(self) -> str:
        return self.plugin

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        form.require("name")
        properties = {key: plain_json(node) for key, node in form.values.items() if key not in cls.shown_keys}
        if not all(0 < len(key) <= 256 and is_one_line(key) for key in properties):
            form.problems.add(form.pairs.line, "a property's name must be one line of 1 to 256 characters")
        return cls(path=form.name("name"), plugin=form.name("type"), properties=properties, **common)


Resource = File | Directory | Line | Link | Acl | FullAcl | AuthorizedKey | Command | CatalogService | PluginResource
BUILT_IN: dict[str, type[Resource]] = {
    each.__struct_config__.tag: each for each in get_args(Resource) if each not in (FullAcl, PluginResource)
}


def type_named(name: str) -> type[Resource]:
    return BUILT_IN.get(name, PluginResource)


def _path(form: Form) -> str:
    form.require("path")
    return form.path("path")


def _ownership(form: Form) -> dict[str, Any]:
    return {"mode": read_mode(form), "owner": form.account("owner") or None, "group": form.account("group") or None}


def _public_key(form: Form) -> PublicKey:
    if (line := form.text("key")) is not None:
        line = line.strip(" \n")
        if is_private_key(line):
            form.refuse("key", "is a private key; give the .pub file's line instead")
        elif not is_one_line(line.replace("\t", " ")) and parse_public_key(line.partition("\n")[0]):
            form.refuse("key", "must be one line; give each key a resource of its own")
        elif is_one_line(line.replace("\t", " ")) and len(line) <= LONGEST_KEY_LINE and (key := parse_public_key(line)):
            return key
        else:
            form.refuse("key", why_not_a_key(line))
    return PublicKey("", b"")
