"""What differs between two catalogs of one host, with nothing that is sensitive."""

import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from msgspec.structs import asdict, fields, replace

from apps.environments.plans import contents
from apps.environments.plans.answers import Action, Change, Field
from apps.environments.plans.sides import Catalog, Side
from trimtab_agent.shared.resources import AuthorizedKey, CatalogService, Directory, File, Line, Link, Resource

HIDDEN = "(sensitive)"
LONGEST_VALUE = 500
NOT_COMPARED = (
    "Its sensitive values are written in the folder. Only who may deploy can compare them, as that would test a guess."
)
_NOT_FIELDS = {"path", "origin", "plugin"}
_CONTENT = {"content", "source"}


class Comparison:
    def __init__(self, may_test_guesses: bool) -> None:
        self._may_test_guesses = may_test_guesses
        # Most hosts share most files.
        self._diff_of = functools.lru_cache(maxsize=256)(contents.diff_of)
        self._stored_text = functools.lru_cache(maxsize=256)(_stored_text)

    def changes(self, old: Catalog, new: Catalog) -> list[Change]:
        found = list(_plugin_changes(old.side, new.side))
        changing: set[str] = set()
        for key, resource in new.resources.items():
            change = self._change(key, old, new)
            if not resource.absent and (causes := [each for each in resource.triggers if each in changing]):
                change = change or Change(Action.TRIGGER, resource.type, _name(resource))
                change = replace(change, note=f"{change.note} It is triggered by {', '.join(causes)}.".lstrip())
            if change:
                found.append(change)
                if change.action != Action.UNKNOWN:
                    changing.add(key)
        found += _dropped(old, new)
        was = (key for key in old.resources if key in new.resources)
        now = (key for key in new.resources if key in old.resources)
        if moved := next(((one, other) for one, other in zip(was, now, strict=True) if one != other), None):
            found.append(Change(Action.CHANGE, "order", "of resources", note=f"{moved[1]} now precedes {moved[0]}."))
        return list(dict.fromkeys(found))

    def _change(self, key: str, old: Catalog, new: Catalog) -> Change | None:
        before, after = old.resources.get(key), new.resources[key]
        if after.absent and not (before and before.absent):
            return Change(Action.REMOVE, after.type, _name(after), tuple(_fields(None, after, after.sensitive, False)))
        is_guarded = before is not None and not self._may_test_guesses and _is_secret_in_folder(before, old)
        is_plain = not (is_guarded or key in old.renderings or key in new.renderings)
        if before and is_plain and replace(before, origin=after.origin) == after:
            return None
        is_hidden = after.sensitive or bool(before and before.sensitive) or key in old.side.marked_later
        differing = list(_fields(before, after, is_hidden, is_guarded))
        differs, diff, note = (None, "", NOT_COMPARED) if is_guarded else self._content(key, old, new, is_hidden)
        if differs and is_hidden:
            differing.append(Field("content", HIDDEN if before else None, HIDDEN))
        if before is None or before.absent > after.absent:
            action = Action.ADD
        elif differing or differs:
            action = Action.CHANGE
        elif differs is None:
            action = Action.UNKNOWN
        else:
            return None
        return Change(action, after.type, _name(after), tuple(differing), diff, note)

    def _content(self, key: str, old: Catalog, new: Catalog, is_hidden: bool) -> tuple[bool | None, str, str]:
        """Whether a file's content differs, or None if that cannot be told; its diff; and a note."""
        before, after = old.resources.get(key), new.resources[key]
        if not isinstance(after, File):
            return False, "", ""
        before = before if isinstance(before, File) else File(path=after.path)
        was, now = old.renderings.get(key), new.renderings.get(key)
        if was and now and was.inputs == now.inputs and was.problem == now.problem:
            return False, "", ""
        if not now and _digest(after) is None:
            is_dropped = _digest(before) is not None
            return is_dropped, "", "Its content is no longer managed." if is_dropped else ""
        if problem := (now and now.problem) or (was and was.problem):
            texts = self._template(before, old), self._template(after, new)
            note = f"It was not rendered: {problem}." if not is_hidden or (now and now.problem) else ""
            diff = "" if is_hidden else self._diff(*texts)
            return None, diff, note + " The diff is of its template." * bool(diff)
        if _digest(before) == _digest(after):
            if all(each.is_exact for each in (was, now) if each):
                return False, "", ""
            return None, "", "Its template or variables differ, and it reads values that a plan is not given."
        if is_hidden:
            return True, "", ""
        texts = self._text(before, old.side), self._text(after, new.side)
        return True, self._diff(*texts), contents.TOO_LARGE if None in texts else ""

    def _diff(self, before: str | None, after: str | None) -> str:
        return "" if before is None or after is None else self._diff_of(before, after)

    def _text(self, file: File, side: Side) -> str | None:
        return self._stored_text(side, file.source) if file.source else contents.as_text((file.content or "").encode())

    def _template(self, file: File, catalog: Catalog) -> str | None:
        if rendering := catalog.renderings.get(file.key):
            return self._stored_text(catalog.side, catalog.side.files[rendering.template])
        return self._text(file, catalog.side)


def _stored_text(side: Side, digest: str) -> str | None:
    return contents.as_text(side.read(digest))


def _digest(file: File) -> str | None:
    return file.source if file.content is None else hashlib.sha256(file.content.encode()).hexdigest()


def _is_secret_in_folder(resource: Resource, catalog: Catalog) -> bool:
    if resource.key in catalog.side.marked_later:
        return True
    if not resource.sensitive:
        return False
    if not isinstance(resource, File):
        return resource.secret_keys != ()
    if rendering := catalog.renderings.get(resource.key):
        return rendering.is_secret_in_folder
    return _digest(resource) is not None


def _fields(before: Resource | None, after: Resource, is_hidden: bool, is_guarded: bool) -> Iterator[Field]:
    """All but a file's content."""
    old, new = _values(before) if before else {}, _values(after)
    for name in dict.fromkeys([*new, *old]):
        was, now = old.get(name), new.get(name)
        if is_hidden and name not in after.shown_keys:
            if not is_guarded and _json(was) != _json(now):
                yield Field(name, None if was is None else HIDDEN, None if now is None else HIDDEN)
        elif isinstance(was or now, dict):
            was, now = was or {}, now or {}
            keys = (key for key in {**now, **was} if _json(was.get(key)) != _json(now.get(key)))
            yield from (Field(f"{name}.{key}", _shown(was.get(key)), _shown(now.get(key))) for key in keys)
        elif was != now:
            yield Field(name, _shown(was), _shown(now))


def _values(resource: Resource) -> dict[str, Any]:
    """Those that differ from their defaults."""
    defaults = _defaults(type(resource))
    left_out = _NOT_FIELDS | _CONTENT if isinstance(resource, File) else _NOT_FIELDS
    values = {name: value for name, value in asdict(resource).items() if name not in left_out and value != {}}
    values = {name: value for name, value in values.items() if name not in defaults or value != defaults[name]}
    values.pop("absent", None)
    if "mode" in values:
        values["mode"] = f"{values['mode']:04o}"
    return values


@functools.cache
def _defaults(kind: type[Resource]) -> dict[str, Any]:
    return {each.name: each.default for each in fields(kind)}


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)  # since 1 == True


def _shown(value: object) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else _json(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}..."


def _plugin_changes(old: Side, new: Side) -> Iterator[Change]:
    for path in sorted(old.plugins.keys() | new.plugins.keys()):
        before, after = old.plugins.get(path), new.plugins.get(path)
        if before != after:
            action = Action.ADD if before is None else Action.REMOVE if after is None else Action.CHANGE
            yield Change(action, "plugin", path)


def _name(resource: Resource) -> str:
    return f"{resource.path} ~{resource.match}" if isinstance(resource, Line) and resource.match else resource.path


def _dropped(old: Catalog, new: Catalog) -> Iterator[Change]:
    """What is no longer declared, and what becomes of it."""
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
        is_hidden = resource.sensitive or resource.path in hidden_paths or resource.key in old.side.marked_later
        which = (Field("line", resource.line, None),) if isinstance(resource, Line) and not is_hidden else ()
        yield Change(action, resource.type, _name(resource), which, note=note)


class _Purges:
    def __init__(self, catalog: Catalog) -> None:
        present = [each for each in catalog.resources.values() if not each.absent]
        self._key_files = {_key_file(each) for each in present if isinstance(each, AuthorizedKey) and each.purge}
        self._directories = {each.path: each.purge for each in present if isinstance(each, Directory)}
        paths = {each.path for each in present}
        self._needed = paths.union(*map(_parents, paths))

    def takes(self, resource: Resource) -> bool:
        if isinstance(resource, AuthorizedKey):
            return _key_file(resource) in self._key_files
        if not isinstance(resource, File | Directory | Link) or resource.path in self._needed:
            return False
        return next((self._directories[each] for each in _parents(resource.path) if each in self._directories), False)


def _key_file(key: AuthorizedKey) -> str:
    return key.target or f"~{key.user}"


def _parents(path: str) -> list[str]:
    """The nearest first."""
    return [str(each) for each in PurePosixPath(path).parents]
