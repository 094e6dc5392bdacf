"""Which resources are watched, and where. Commands and plugins' types are not: only their own code could tell."""

from collections.abc import Iterable

from trimtab_agent.config.drift.polls import POLLS
from trimtab_agent.config.drift.watchlist import Aspect, Place
from trimtab_agent.config.engine.order import key_file_path
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.config.resources.catalog_service import file_name
from trimtab_agent.shared.resources import (
    Acl,
    AuthorizedKey,
    CatalogService,
    Directory,
    File,
    Line,
    Link,
    PluginResource,
    Resource,
)


def places_of(folder: ConfigData, resources: Iterable[Resource]) -> dict[str, Place]:
    """By the resource's key."""
    return {each.key: place for each in resources if (place := _place_of(folder, each))}


def _place_of(folder: ConfigData, resource: Resource) -> Place | None:
    path = resource.path
    match resource:
        case File(content=None, source=None):
            return Place(path, path)
        case File() | Line() | Link():
            return Place(path, path, Aspect.CONTENT)
        case Directory():
            return Place(path, path, Aspect.ENTRIES if resource.purge else Aspect.NONE)
        case Acl():
            return Place(path, path, Aspect.ACL)
        case AuthorizedKey():
            file = key_file_path(resource)
            return Place(file, file, Aspect.CONTENT) if file.startswith("/") else None
        case PluginResource():  # even one that takes the name of a built-in type
            return None
        case CatalogService():
            return Place(path, str(folder.services / file_name(path)), Aspect.CONTENT)
    return Place(path, resource.type) if resource.type in POLLS else None
