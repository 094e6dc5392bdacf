"""The type acl."""

from typing import Any

from trimtab_agent.config.engine import posix_acl
from trimtab_agent.config.engine.accounts import group_id, user_id
from trimtab_agent.config.engine.events import Change
from trimtab_agent.config.engine.labels import combined
from trimtab_agent.config.engine.node import ABSENT, DIRECTORY, FILE, Node
from trimtab_agent.config.engine.posix_acl import GROUP, MASK, NAMED_GROUP, NAMED_USER, NOBODY, OTHER, OWNER, Table
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.setting import Failed, Missing
from trimtab_agent.config.engine.step import Step, Values
from trimtab_agent.config.engine.walk import split
from trimtab_agent.shared.resources import Acl, Owned
from trimtab_agent.shared.runs import ADOPTED, INTENTIONAL

_UNNAMED = {"user": OWNER, "group": GROUP, "mask": MASK, "other": OTHER}
_WORDS = {who[0]: word for word, who in _UNNAMED.items()} | {NAMED_USER: "user", NAMED_GROUP: "group"}
_BASE = (OWNER, GROUP, OTHER)
_IF_EXECUTABLE = 8  # the right X, until the path has been looked at
_COPIED = "copied"  # the mode that stands in for the default entries that are not declared


def apply(step: Step, resource: Acl) -> None:
    parent, name = split(resource.path)
    try:
        declared, declared_default = _declared(step.run, resource)
    except Failed as error:
        if step.is_secret:
            raise type(error)("An entry names a user or group that does not exist, or that another names.") from None
        raise
    mode = _managed_mode(step.run, resource.path)
    if mode is not None:  # these are the mode's to set and to report, so neither resource can undo the other
        is_extended = MASK in declared or posix_acl.named(declared)
        for who in (OWNER, MASK, OTHER) if is_extended else _BASE:
            declared.pop(who, None)
    folder = step.run.folder(parent)
    with Node(folder, name) as node:
        if node.kind == ABSENT and resource.absent:
            step.settle({"entries": []}, {"entries": []})
            return
        _check(resource.path, node, bool(declared_default))
        access, default = _read(node)
        declared = _resolved(declared, access, mode, node.kind == DIRECTORY)
        base = {who: declared[who] for who in _BASE if who in declared}
        copied = mode if mode is not None else step.history.last_wish(_COPIED, range(0o1000))
        if copied is None:
            copied = posix_acl.mode_of({who: access[who] for who in _BASE} | base)
        new_access = _new_access(access, declared, is_mask_managed=mode is not None)
        new_default = _new_default(declared_default, copied)

        wishes: dict[str, Any] = {"entries": _texts(posix_acl.named(declared) | base, new_default)}
        if mode is None:
            wishes["mask"] = declared.get(MASK, {"union of": _texts(declared, {})})
        if declared_default:
            wishes[_COPIED] = copied
        found, expected = _values(access, default, copied, base), _values(new_access, new_default, copied, base)
        differing = [each for each in wishes if found[each] != expected[each]]
        if not differing:
            step.settle(wishes, found)
            return
        existed = bool(found["entries"]) and resource.path not in step.run.created
        label = combined([step.history.label(each, wishes[each], found[each], existed) for each in differing])
        if step.run.created.get(resource.path) in (INTENTIONAL, ADOPTED):
            label = INTENTIONAL  # the entries went with what this run replaced
        shown = {MASK} if differing == ["mask"] or ("mask" in differing and MASK in declared) else set()
        shown |= base.keys()
        step.changes = [
            Change("entries", label, _shown(access, default, shown), _shown(new_access, new_default, shown))
        ]
        between = _values(new_access, default, copied, base)["entries"]
        outcomes = [(each, wish, expected[each]) for each, wish in wishes.items()]
        if between not in (found["entries"], expected["entries"]):
            outcomes.append(("entries", None, between))
        if not step.begin({}, also=outcomes):
            return
        if new_access != access:
            posix_acl.write(node.descriptor, posix_acl.ACCESS, new_access)
        if new_default != default:
            posix_acl.write(node.descriptor, posix_acl.DEFAULT, new_default)
    with Node(folder, name) as node:
        _check(resource.path, node, bool(declared_default))
        if _values(*_read(node), copied, base) != expected:
            raise Failed("After the change, the entries still differ.")
    step.finish(wishes, expected)


def vouched_for(run: Run, path: str, found: Table, mode: int) -> Table:
    """The ACL of a new file with `mode`, and with those entries of `found` that the catalog declares."""
    resource = run.catalog.get(f"acl:{path}")
    try:
        declared = _declared(run, resource)[0] if isinstance(resource, Acl) else {}
    except Failed:  # the acl resource reports it
        declared = {}
    managed = _managed_mode(run, path)
    kept = dict(_resolved(declared, found, managed, is_directory=False).items() & found.items())
    return _new_access(posix_acl.of_mode(mode), kept, is_mask_managed=managed is not None)


def _resolved(declared: Table, found: Table, mode: int | None, is_directory: bool) -> Table:
    """X is x on a directory, or on a file that can be run. Named entries that are found have no say: X made them."""
    base = found | declared if mode is None else posix_acl.of_mode(mode)
    execute = is_directory or any(base.get(who, 0) & 1 for who in _BASE) or any(bits & 1 for bits in declared.values())
    return {who: bits & 7 | (execute and bool(bits & _IF_EXECUTABLE)) for who, bits in declared.items()}


def _declared(run: Run, resource: Acl) -> tuple[Table, Table]:
    access: Table = {}
    default: Table = {}
    for entry in () if resource.absent else resource.entries:
        word, name, rights = entry.removeprefix("default:").split(":")
        if not name:
            who = _UNNAMED[word]
        elif word == "user":
            who = NAMED_USER, run.id_of(user_id, name)
        else:
            who = NAMED_GROUP, run.id_of(group_id, name)
        table = default if entry.startswith("default:") else access
        bits = 4 * ("r" in rights) + 2 * ("w" in rights) + ("x" in rights) + _IF_EXECUTABLE * ("X" in rights)
        if table.setdefault(who, bits) != bits:
            raise Failed(f"Two entries give different rights to {word} {who[1]}.")
    return access, default


def _managed_mode(run: Run, path: str) -> int | None:
    for kind in ("file", "directory"):
        resource = run.catalog.get(f"{kind}:{path}")
        if isinstance(resource, Owned) and not resource.absent:
            return resource.mode
    return None


def _check(path: str, node: Node, has_default: bool) -> None:
    if node.kind == ABSENT:
        raise Missing(f"{path} does not exist.", path)
    if node.kind not in (FILE, DIRECTORY):
        raise Missing(f"{path} is a {node.kind}. Only a file or a directory can have an ACL.", path)
    if has_default and node.kind != DIRECTORY:
        raise Failed(f"{path} is a file. Only a directory can have default entries.")


def _read(node: Node) -> tuple[Table, Table]:
    access = posix_acl.read(node.descriptor, posix_acl.ACCESS) or posix_acl.of_mode(node.status.st_mode)
    return access, posix_acl.read(node.descriptor, posix_acl.DEFAULT) if node.kind == DIRECTORY else {}


def _new_access(old: Table, declared: Table, is_mask_managed: bool) -> Table:
    new = {who: old[who] for who in _BASE} | declared
    needs_mask = bool(posix_acl.named(new))
    if is_mask_managed:
        group_bits = old.get(MASK, old[GROUP])
        if needs_mask or group_bits != new[GROUP]:
            new[MASK] = group_bits
    elif MASK not in declared:
        if needs_mask:
            new[MASK] = posix_acl.union(new)
        elif GROUP not in declared:
            new[GROUP] &= old.get(MASK, 7)  # taking the mask away must give the group nothing
    return new


def _new_default(declared: Table, copied_mode: int) -> Table:
    if not declared:
        return {}
    new = posix_acl.of_mode(copied_mode) | declared
    if posix_acl.named(new):
        new.setdefault(MASK, posix_acl.union(new))
    return new


def _values(access: Table, default: Table, copied: int, base: Table) -> Values:
    return {"entries": _shown(access, default, set(base)), _COPIED: copied, "mask": access.get(MASK)}


def _shown(access: Table, default: Table, unnamed: set[posix_acl.Who]) -> list[str]:
    return _texts(posix_acl.named(access) | {who: access[who] for who in unnamed if who in access}, default)


def _texts(access: Table, default: Table) -> list[str]:
    return [
        f"{prefix}{_WORDS[tag]}:{'' if number == NOBODY else number}:"
        + "".join(letter if rights & bit else "-" for letter, bit in (("r", 4), ("w", 2), ("x", 1)))
        for prefix, table in (("", access), ("default:", default))
        for (tag, number), rights in sorted(table.items())
    ]
