"""What a host is held to: the resources of a compiled catalog. Every value here has been checked and normalised."""

from typing import Any

import msgspec


class Base(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    path: str  # what it is known by within its type: a path, or for a type that has none, a name
    origin: str = ""  # such as "site.yaml:12"
    absent: bool = False
    requires: tuple[str, ...] = ()  # keys of earlier resources
    sensitive: bool = False

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def key(self) -> str:
        return f"{self.type}:{self.path}"


class Owned(Base, frozen=True, kw_only=True):
    """None leaves a property as it is found. A name or a number is text either way."""

    mode: int | None = None
    owner: str | None = None
    group: str | None = None


class File(Owned, frozen=True, kw_only=True, tag="file"):
    content: str | None = None  # inline, or a template's result
    source: str | None = None  # the SHA-256 of a file of the revision; with neither, the content is left alone


class Directory(Owned, frozen=True, kw_only=True, tag="directory"):
    recursive: bool = False  # when absent: remove it with all that it holds


class Link(Base, frozen=True, kw_only=True, tag="link"):
    target: str = ""


class Acl(Base, frozen=True, kw_only=True, tag="acl"):
    """All the named entries that the path is to have. When absent, it has none."""

    entries: tuple[str, ...] = ()  # sorted, each as [default:]user|group|mask|other:[NAME]:rwx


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


class CatalogService(Base, frozen=True, kw_only=True, tag="catalog_service"):
    """Its `path` is the service's ID."""

    name: str
    definition: dict[str, Any] = {}  # as in a service file


class PluginResource(Base, frozen=True, kw_only=True, tag="plugin"):
    plugin: str
    properties: dict[str, Any] = {}

    @property
    def type(self) -> str:
        return self.plugin


Resource = File | Directory | Link | Acl | FullAcl | AuthorizedKey | Command | CatalogService | PluginResource
