"""What a catalog no longer declares, and what becomes of it."""

import bisect
from collections.abc import Iterator
from pathlib import PurePosixPath

from apps.environments.plans.answers import Action, Change, Field
from apps.environments.plans.fields import name_of, shown
from apps.environments.plans.sides import Catalog
from trimtab_agent.shared.masking import Mask
from trimtab_agent.shared.resources import AuthorizedKey, CatalogService, Directory, File, Line, Link, Resource


def dropped_from(old: Catalog, new: Catalog, mask: Mask) -> Iterator[Change]:
    if not (dropped := [each for key, each in old.resources.items() if key not in new.resources and not each.absent]):
        return
    purges, hidden_paths = _Purges(new), {each.path for each in new.resources.values() if each.sensitive}
    for resource in dropped:
        if purges.takes(resource):
            action, note = Action.REMOVE, "It is no longer declared, so a purge removes it."
        elif isinstance(resource, CatalogService):
            action, note = Action.REMOVE, "It is no longer declared, so it leaves the catalog."
        elif old.side.is_on_trial and isinstance(resource, File | Link):
            action, note = Action.UNMANAGE, "It is removed if the present revision, which is unproven, made it."
        else:
            action, note = Action.UNMANAGE, "It stays on the host as it is." if resource.outlasts_catalog else ""
        is_hidden = resource.sensitive or resource.path in hidden_paths or resource.key in old.side.marked_elsewhere
        which: tuple[Field, ...] = ()
        if isinstance(resource, Line) and not is_hidden:
            which = (Field("line", shown(mask(resource.line)), None),)
        yield Change(action, resource.type, name_of(resource), which, note=note)


class _Purges:
    def __init__(self, catalog: Catalog) -> None:
        present = [each for each in catalog.resources.values() if not each.absent]
        self._key_files = {_key_file(each) for each in present if isinstance(each, AuthorizedKey) and each.purge}
        self._directories = {each.path: each.purge for each in present if isinstance(each, Directory)}
        self._paths = sorted(f"{each.path}/" for each in present)

    def takes(self, resource: Resource) -> bool:
        if isinstance(resource, AuthorizedKey):
            return _key_file(resource) in self._key_files
        if not isinstance(resource, File | Directory | Link) or self._declares_within(f"{resource.path}/"):
            return False
        above = map(str, PurePosixPath(resource.path).parents)  # the nearest first
        return next((self._directories[each] for each in above if each in self._directories), False)

    def _declares_within(self, prefix: str) -> bool:
        first = bisect.bisect_left(self._paths, prefix)
        return first < len(self._paths) and self._paths[first].startswith(prefix)


def _key_file(key: AuthorizedKey) -> str:
    return key.target or f"~{key.user}"
