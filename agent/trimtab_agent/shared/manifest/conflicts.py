"""Finds resources that cannot both hold on one host."""

from collections.abc import Callable, Iterable

from trimtab_agent.shared.manifest.permissions import cure_for_mode
from trimtab_agent.shared.manifest.problems import Problems
from trimtab_agent.shared.manifest.site import Declaration, Match
from trimtab_agent.shared.resources import Acl, AuthorizedKey, Directory, File, Link, Owned
from trimtab_agent.shared.text import quoted

_PATH_TYPES = (File, Directory, Link)


def check_conflicts(
    declarations: Iterable[Declaration], problems: Problems, meet: Callable[[Match, Match], bool]
) -> None:
    """`meet` says whether one host has the resources of both."""
    holders: dict[str, list[Declaration]] = {}  # by path for what is on disk, else by key
    riders: list[tuple[str, Declaration]] = []  # what changes a path that another resource may hold
    for declared in declarations:
        resource = declared.resource
        earlier = holders.setdefault(resource.path if isinstance(resource, _PATH_TYPES) else resource.key, [])
        if rival := next((other for other in earlier if meet(other.match, declared.match)), None):
            problems.add(declared.line, _duplicate(declared, rival))
            continue
        earlier.append(declared)
        if isinstance(resource, Acl | AuthorizedKey) and not resource.absent:
            riders.append((resource.path if isinstance(resource, Acl) else resource.target, declared))
    for path, rider in riders:
        for holder in holders.get(path, ()):
            if meet(holder.match, rider.match) and (problem := _clash(rider, holder)):
                problems.add(rider.line, problem)
    _check_below_absent([each for held in holders.values() for each in held], problems, meet)


def _check_below_absent(
    declarations: list[Declaration], problems: Problems, meet: Callable[[Match, Match], bool]
) -> None:
    """Each run would make the path and remove it again, or fail."""
    absent: dict[str, list[Declaration]] = {}
    for declared in declarations:
        if declared.resource.absent and isinstance(declared.resource, _PATH_TYPES):
            absent.setdefault(declared.resource.path, []).append(declared)
    for declared in declarations if absent else ():
        resource = declared.resource
        if resource.absent or not isinstance(resource, (*_PATH_TYPES, Acl, AuthorizedKey)):
            continue
        path = resource.target if isinstance(resource, AuthorizedKey) else resource.path
        while path := path.rpartition("/")[0]:
            for above in absent.get(path, ()):
                if meet(above.match, declared.match):
                    problems.add(declared.line, _clash(declared, above))


def _duplicate(declared: Declaration, rival: Declaration) -> str:
    resource = declared.resource
    cure = "keep one" if declared.match is rival.match else "keep one, or put them in groups that share no host"
    other = "" if resource.type == rival.resource.type else f" as a {rival.resource.type}"
    return f"{resource.type} {quoted(resource.path)} is already declared{other} on line {rival.line}; {cure}"


def _clash(rider: Declaration, holder: Declaration) -> str:
    resource, held = rider.resource, holder.resource
    where = f"the {held.type} on line {holder.line}"
    if held.absent:
        return f"this {resource.type} needs {where}, which is absent; remove one of the two"
    if not isinstance(resource, Acl):
        if isinstance(held, File) and held.content is None and held.source is None and not holder.template:
            return ""
        return f"this key and {where} would each undo the other; manage the keys with one of the two"
    if not isinstance(held, Owned):
        return f"{where} cannot have an ACL; put the ACL on its target"
    if isinstance(held, File) and any(entry.startswith("default:") for entry in resource.entries):
        return f"{where} cannot have default entries, as only a directory can; remove them"
    if held.mode is not None and (cure := cure_for_mode(held.mode, resource.entries, not isinstance(held, File))):
        return f"mode {held.mode:04o} of {where} does not suit this ACL, whose mask is the mode's group bits; {cure}"
    return ""
