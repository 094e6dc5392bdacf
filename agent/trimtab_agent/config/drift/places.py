"""Which resources are watched, and where. Commands and plugins' types are not: only their own code could tell."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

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
    places = {each.key: place for each in resources if (place := _place_of(folder, each))}
    if purged := {key: place for key, place in places.items() if place.aspects & Aspect.ENTRIES}:
        below = _undeclared_folders({place.where for place in places.values() if place.is_path})
        places |= {key: replace(each, purged_below=tuple(sorted(below[each.where]))) for key, each in purged.items()}
    return places


def _undeclared_folders(declared: set[str]) -> dict[str, set[str]]:
    """Those on the way to a declared path, by the nearest declared one above them."""
    below: dict[str, set[str]] = defaultdict(set)
    for path in declared:
        above, between = path, []
        while (above := above.rpartition("/")[0]) and above not in declared:
            between.append(above)
        below[above].update(between)
    return below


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
