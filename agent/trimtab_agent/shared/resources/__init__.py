"""The resource types. Each class has a type's fields on the wire, how a manifest gives them, and what applies it.

A type's `read` checks and normalises every value. What it returns is fit to use only if it noted no problem.
"""

from typing import get_args

from trimtab_agent.shared.resources.accounts import Group, User
from trimtab_agent.shared.resources.base import COMMON_KEYS, Base
from trimtab_agent.shared.resources.catalog import CatalogService
from trimtab_agent.shared.resources.packages import Package
from trimtab_agent.shared.resources.paths import Acl, Directory, File, FullAcl, Line, Link, Owned
from trimtab_agent.shared.resources.programs import Command, PluginResource
from trimtab_agent.shared.resources.ssh import AuthorizedKey
from trimtab_agent.shared.resources.units import Service

__all__ = [
    "BUILT_IN",
    "COMMON_KEYS",
    "Acl",
    "AuthorizedKey",
    "Base",
    "CatalogService",
    "Command",
    "Directory",
    "File",
    "FullAcl",
    "Group",
    "Line",
    "Link",
    "Owned",
    "Package",
    "PluginResource",
    "Resource",
    "Service",
    "User",
    "type_named",
]

Resource = (
    File
    | Directory
    | Line
    | Link
    | Acl
    | FullAcl
    | AuthorizedKey
    | Command
    | Package
    | Service
    | User
    | Group
    | CatalogService
    | PluginResource
)
BUILT_IN: dict[str, type[Resource]] = {
    each.__struct_config__.tag: each for each in get_args(Resource) if each not in (FullAcl, PluginResource)
}


def type_named(name: str) -> type[Resource]:
    return BUILT_IN.get(name, PluginResource)
