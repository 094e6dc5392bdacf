"""The order of a run: the catalog's, except that the SSH keys of one file go together, as do neighbouring packages."""

from collections.abc import Iterator, Sequence

from trimtab_agent.config.engine.accounts import find_user
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.setting import Missing
from trimtab_agent.shared.resources import AuthorizedKey, Package, Resource


def needs(resource: Resource) -> tuple[str, ...]:
    return resource.requires + resource.triggers


def cause_to_skip(run: Run, resource: Resource) -> str:
    return next((key for key in needs(resource) if key in run.broken), "") if run.broken else ""


def key_file_path(key: AuthorizedKey) -> str:
    if key.target:
        return key.target
    try:
        home = find_user(key.user).pw_dir.rstrip("/")
    except (Missing, ValueError):
        home = f"~{key.user}"
    return f"{home}/.ssh/authorized_keys"


def purge_key(key: AuthorizedKey) -> str:
    """Under this the records keep which keys a purged file was to have."""
    return f"ssh_authorized_key:{key.target or f'~{key.user}'}"


def turns(resources: Sequence[Resource]) -> Iterator[Resource | list[AuthorizedKey] | list[Package]]:
    """A package that requires its neighbour waits for it, as that may be what adds its repository."""
    packages: dict[str, Package] = {}
    for turn in _with_keys_together(resources):
        if packages and not (isinstance(turn, Package) and packages.keys().isdisjoint(turn.requires)):
            yield list(packages.values())
            packages = {}
        if isinstance(turn, Package):
            packages[turn.key] = turn
        else:
            yield turn
    if packages:
        yield list(packages.values())


def _with_keys_together(resources: Sequence[Resource]) -> Iterator[Resource | list[AuthorizedKey]]:
    """A file's keys go as soon as all of them can. Some go sooner only if another resource requires them."""
    file_of = {each.key: key_file_path(each) for each in resources if isinstance(each, AuthorizedKey)}
    waiting: dict[str, list[AuthorizedKey]] = {}
    for resource in resources:
        if isinstance(resource, AuthorizedKey):
            waiting.setdefault(file_of[resource.key], []).append(resource)
    if not waiting:
        yield from resources
        return
    to_come = {resource.key for resource in resources}

    def ready(file: str) -> list[AuthorizedKey]:
        keys: dict[str, AuthorizedKey] = {}
        for key in waiting[file]:
            if all(need in keys or need not in to_come for need in key.requires):
                keys[key.key] = key
        return list(keys.values())

    def take(file: str, keys: list[AuthorizedKey]) -> Iterator[list[AuthorizedKey]]:
        to_come.difference_update(key.key for key in keys)
        waiting[file] = [key for key in waiting[file] if key.key in to_come]
        if keys:
            yield keys

    for resource in resources:
        if resource.key not in to_come:
            continue
        own_file = file_of.get(resource.key)
        for need in needs(resource):
            if need in to_come and need in file_of and file_of[need] != own_file:
                yield from take(file_of[need], ready(file_of[need]))
        if own_file is None:
            to_come.discard(resource.key)
            yield resource
        elif len(keys := ready(own_file)) == len(waiting[own_file]):
            yield from take(own_file, keys)
    for file in waiting:
        yield from take(file, waiting[file])
