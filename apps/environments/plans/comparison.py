"""What differs between two catalogs of one host, with nothing that is sensitive."""

import hashlib
from collections.abc import Iterator

from msgspec.structs import replace

from apps.environments.plans.answers import Action, Change, Field
from apps.environments.plans.contents import TOO_LARGE, Contents, as_text, cut
from apps.environments.plans.dropped import dropped_from
from apps.environments.plans.fields import HIDDEN, differing_fields, name_of
from apps.environments.plans.sides import Catalog, Rendering, Side
from trimtab_agent.shared.resources import File, Resource

MOST_DIFFS = 100  # for one host; a small folder can give one large file to thousands of paths
TOO_MANY = "Too many files change on this host to show them all."
NOT_COMPARED = (
    "Its sensitive values are written in the folder. Only who may deploy can compare them, as that would test a guess."
)


class Comparison:
    def __init__(self, old: Catalog, new: Catalog, contents: Contents, may_test_guesses: bool) -> None:
        self._old, self._new, self._contents, self._may_test_guesses = old, new, contents, may_test_guesses
        self._diffs_left = MOST_DIFFS
        was, now = old.variables, new.variables
        # By repr, since 1 == True, a template can tell the order of keys, and a stand-in refuses to be compared.
        alike = {name for name in was.keys() & now.keys() if repr(was[name]) == repr(now[name])}
        self._other_variables = (was.keys() | now.keys()) - alike

    def changes(self) -> list[Change]:
        old, new = self._old, self._new
        found = list(_plugin_changes(old.side, new.side))
        actions: dict[str, Action] = {}
        for key, resource in new.resources.items():
            if change := _with_triggers(self._change(key), resource, actions):
                found.append(change)
                actions[key] = change.action
        found += dropped_from(old, new, self._contents.mask)
        was = (key for key in old.resources if key in new.resources)
        now = (key for key in new.resources if key in old.resources)
        if moved := next(((one, other) for one, other in zip(was, now, strict=True) if one != other), None):
            found.append(Change(Action.CHANGE, "order", "of resources", note=f"{moved[1]} now precedes {moved[0]}."))
        return list(dict.fromkeys(found))

    def _change(self, key: str) -> Change | None:
        old, new, mask = self._old, self._new, self._contents.mask
        before, after = old.resources.get(key), new.resources[key]
        if after.absent and not (before and before.absent):
            fields = differing_fields(None, after, mask, is_hidden=after.sensitive)
            return Change(Action.REMOVE, after.type, name_of(after), tuple(fields))
        is_guarded = before is not None and not self._may_test_guesses and _is_secret_in_folder(before, old)
        is_plain = not (is_guarded or key in old.renderings or key in new.renderings)
        if before and is_plain and replace(before, origin=after.origin) == after:
            return None
        if before:
            before, after = _referring_within(before, new), _referring_within(after, old)
        is_hidden = after.sensitive or bool(before and before.sensitive) or key in old.side.marked_elsewhere
        differing = list(differing_fields(before, after, mask, is_hidden=is_hidden, is_guarded=is_guarded))
        differs, diff, note = (None, "", NOT_COMPARED) if is_guarded else self._content(key, is_hidden)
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
        return Change(action, after.type, name_of(after), tuple(differing), diff, note)

    def _content(self, key: str, is_hidden: bool) -> tuple[bool | None, str, str]:
        """Whether a file's content differs, or None if that cannot be told; its diff; and a note."""
        before, after = self._old.resources.get(key), self._new.resources[key]
        if not isinstance(after, File):
            return False, "", ""
        before = before if isinstance(before, File) else File(path=after.path)
        was, now = self._old.renderings.get(key), self._new.renderings.get(key)
        if was and now and self._have_same_inputs(was, now):
            return False, "", ""
        if not now and _digest(after) is None:
            is_dropped = bool(was) or _digest(before) is not None
            return is_dropped, "", "Its content is no longer managed." if is_dropped else ""
        if problem := (now and now.problem) or (was and was.problem):
            note = f"It was not rendered: {problem}." if not is_hidden or (now and now.problem) else ""
            diff = "" if is_hidden else self._diff(_unrendered(before, was), _unrendered(after, now))[0]
            return None, diff, note + " The diff is of its template." * bool(diff)
        if _digest(before) == _digest(after):
            if all(each.is_exact for each in (was, now) if each):
                return False, "", ""
            return None, "", "Its template or variables differ, and it reads values that a plan is not given."
        return (True, "", "") if is_hidden else (True, *self._diff(before, after))

    def _have_same_inputs(self, was: Rendering, now: Rendering) -> bool:
        """Then a real run renders the same text, whatever the stand-ins hide."""
        old, new, template = self._old, self._new, was.template
        if (was.digest, was.problem) != (now.digest, now.problem):
            return False
        unnamed = (name for name in old.secret_variables if not template.mentions(name))
        if not self._may_test_guesses and any(map(template.may_read_variable, unnamed)):
            return False  # it reads `vars` as a whole, and need not print all that this would compare
        if any(repr(old.side.secrets.get(key)) != repr(new.side.secrets.get(key)) for key in template.secret_keys):
            return False
        return not any(map(template.may_read_variable, self._other_variables))

    def _diff(self, before: File, after: File) -> tuple[str, str]:
        """Or else why there is none."""
        if not self._diffs_left:
            return "", TOO_MANY
        self._diffs_left -= 1
        was, now = self._text(before, self._old.side), self._text(after, self._new.side)
        return ("", TOO_LARGE) if was is None or now is None else (self._contents.diff(was, now), "")

    def _text(self, file: File, side: Side) -> str | None:
        return self._contents.stored(side, file.source) if file.source else as_text((file.content or "").encode())


def _with_triggers(change: Change | None, resource: Resource, earlier: dict[str, Action]) -> Change | None:
    if resource.absent or not (causes := [key for key in resource.triggers if key in earlier]):
        return change
    sure = [key for key in causes if earlier[key] != Action.UNKNOWN]
    note = (
        f"It is triggered by {cut(', '.join(sure))}." if sure else f"It may be triggered by {cut(', '.join(causes))}."
    )
    change = change or Change(Action.TRIGGER if sure else Action.UNKNOWN, resource.type, name_of(resource))
    return replace(change, note=f"{change.note} {note}".lstrip())


def _referring_within(resource: Resource, other: Catalog) -> Resource:
    """What only one side declares is a change of its own, and a line's key may quote what is hidden there."""
    references = {"requires": resource.requires, "on_change": resource.triggers}
    kept = {name: tuple(key for key in keys if key in other.resources) for name, keys in references.items() if keys}
    return replace(resource, **kept)


def _unrendered(file: File, rendering: Rendering | None) -> File:
    return replace(file, content=None, source=rendering.digest) if rendering else file


def _digest(file: File) -> str | None:
    return file.source if file.content is None else hashlib.sha256(file.content.encode()).hexdigest()


def _is_secret_in_folder(resource: Resource, catalog: Catalog) -> bool:
    if resource.key in catalog.side.marked_elsewhere:
        return True
    if not resource.sensitive:
        return False
    if not isinstance(resource, File):
        return resource.secret_keys != ()
    if rendering := catalog.renderings.get(resource.key):
        return rendering.is_marked or any(map(rendering.template.may_read_variable, catalog.secret_variables))
    return _digest(resource) is not None


def _plugin_changes(old: Side, new: Side) -> Iterator[Change]:
    for path in sorted(old.plugins.keys() | new.plugins.keys()):
        before, after = old.plugins.get(path), new.plugins.get(path)
        if before != after:
            action = Action.ADD if before is None else Action.REMOVE if after is None else Action.CHANGE
            yield Change(action, "plugin", path)
