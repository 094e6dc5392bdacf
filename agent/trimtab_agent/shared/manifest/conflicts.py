"""Finds resources that cannot both hold on one host."""

from collections.abc import Callable, Iterable

from trimtab_agent.shared.manifest.permissions import cure_for_mode
from trimtab_agent.shared.manifest.problems import Problems
from trimtab_agent.shared.manifest.site import Declaration, Match
from trimtab_agent.shared.resources import Acl, AuthorizedKey, Directory, File, Line, Link, Owned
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
            problems.add(declared.line, _duplicate(declared, rival), declared.file)
            continue
        earlier.append(declared)
        if isinstance(resource, Acl | AuthorizedKey) and not resource.absent:
            riders.append((resource.path if isinstance(resource, Acl) else resource.target, declared))
        elif isinstance(resource, Line):
            riders.append((resource.path, declared))
    for path, rider in riders:
        for holder in holders.get(path, ()):
            if meet(holder.match, rider.match) and (problem := _clash(rider, holder)):
                problems.add(rider.line, problem, rider.file)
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
        if resource.absent or not isinstance(resource, (*_PATH_TYPES, Acl, AuthorizedKey, Line)):
            continue
        path = resource.target if isinstance(resource, AuthorizedKey) else resource.path
        while path := path.rpartition("/")[0]:
            for above in absent.get(path, ()):
                if meet(above.match, declared.match):
                    problems.add(declared.line, _clash(declared, above), declared.file)


def _duplicate(declared: Declaration, rival: Declaration) -> str:
    resource = declared.resource
    cure = "keep one" if declared.match is rival.match else "keep one, or put them in groups that share no host"
    other = "" if resource.type == rival.resource.type else f" as a {rival.resource.type}"
    where = rival.place_from(declared)
    if isinstance(resource, Line):
        what = "match" if resource.match else "text"
        return f"a line of {quoted(resource.path)} with this {what} is already declared {where}; {cure}"
    if declared.tree or rival.tree:
        cure = f"take it out of the source of {quoted(declared.tree or rival.tree)}, or {cure}"
    return f"{resource.type} {quoted(resource.path)} is already declared{other} {where}; {cure}"


def _clash(rider: Declaration, holder: Declaration) -> str:
    resource, held = rider.resource, holder.resource
    where = f"the {held.type} {holder.place_from(rider)}"
    if held.absent and resource.absent:
        return ""
    if held.absent:
        return f"this {resource.type} needs {where}, which is absent; remove one of the two"
    if isinstance(resource, Line) and not isinstance(held, File):
        return f"{where} cannot have lines; give this line the path of a file"
    if not isinstance(resource, Acl):
        if isinstance(held, File) and held.content is None and held.source is None and not holder.template:
            return ""
        if isinstance(resource, Line):
            return f"this line and {where} would each undo the other; change that file's content instead"
        return f"this key and {where} would each undo the other; manage the keys with one of the two"
    if not isinstance(held, Owned):
        return f"{where} cannot have an ACL; put the ACL on its target"
    if isinstance(held, File) and any(entry.startswith("default:") for entry in resource.entries):
        return f"{where} cannot have default entries, as only a directory can; remove them"
    if held.mode is not None and (cure := cure_for_mode(held.mode, resource.entries, not isinstance(held, File))):
        return f"mode {held.mode:04o} of {where} does not suit this ACL, whose mask is the mode's group bits; {cure}"
    return ""
