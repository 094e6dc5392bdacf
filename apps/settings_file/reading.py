"""Reads a file of settings into entries that know their lines. It judges the form, and leaves values to the API."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rest_framework import serializers

from apps.core.rest.sections import Section, Values
from trimtab_agent.shared.manifest.composer import Size, compose
from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.manifest.includes import decode
from trimtab_agent.shared.manifest.nodes import Items, Node, Pairs, Scalar, scalar_value
from trimtab_agent.shared.manifest.problems import Problem, Problems
from trimtab_agent.shared.settings_file import AMBIGUOUS, FOOTER, HEADER, LARGEST_FILE, PREFIX, TOO_LARGE, VARIABLE

MOST_OBJECTS = 5000
MOST_VALUES = 200_000
REFERENCE = re.compile(rf"\$({VARIABLE.pattern})|\$\{{({VARIABLE.pattern})\}}")
_EMPTY = "the file holds no settings; `trimtab export` writes the present ones"
_PLAIN_FIELDS = (serializers.BooleanField, serializers.IntegerField, serializers.FloatField, serializers.CharField)


@dataclass(frozen=True)
class Reference:
    """Stands for the value of one of the caller's environment variables."""

    variable: str
    line: int


@dataclass
class Entry:
    name: str
    node: Pairs
    values: Values

    def line_of(self, path: Iterable[object]) -> int:
        """Of as much of the path as the file has."""
        node: Node = self.node
        line = node.line
        for step in path:
            if isinstance(node, Pairs) and isinstance(step, str) and step in node.values:
                line = node.lines[step]
                node = node.values[step]
            elif isinstance(node, Items) and isinstance(step, int) and step < len(node.items):
                node = node.items[step]
                line = node.line
        return line


@dataclass
class Part:
    """A section, as the file has it."""

    section: Section
    line: int
    entries: list[Entry]


def read(raw: bytes, sections: Sequence[Section], problems: Problems) -> list[Part]:
    """In the order of `sections`. Raises BadRevision."""
    try:
        top = _top(raw, problems)
    except Problem as problem:
        problems.add(problem.line, problem.message)
        raise problems.refusal() from None
    top.allow_only([section.key for section in sections])
    parts = [
        Part(section, top.line(section.key), _entries(section, top))
        for section in sections
        if section.key in top.values
    ]
    problems.raise_any()
    return parts


def _top(raw: bytes, problems: Problems) -> Form:
    if len(raw) > LARGEST_FILE:
        raise Problem(1, TOO_LARGE)
    text, size = decode(raw), Size()
    if not re.search(r"^[ \t]*[^#\s]", text, re.MULTILINE):
        raise Problem(1, _EMPTY)
    try:
        root = compose(text, problems, size)
    finally:  # also in place of the composer's own refusal, which speaks of manifests
        if size.values > MOST_VALUES or size.characters > 2 * LARGEST_FILE:
            raise Problem(
                1, f"with its aliases written out, the file has over {MOST_VALUES:,} values or 2 MiB; split it"
            )
    if not isinstance(root, Pairs):
        raise Problem(root.line, 'the file must be a mapping of sections, such as "policies:"')
    if not root.values:
        raise Problem(root.line, _EMPTY)
    if sum(len(node.items) for node in root.values.values() if isinstance(node, Items)) > MOST_OBJECTS:
        raise Problem(1, f"the file has more than the limit of {MOST_OBJECTS:,} objects; split it by section")
    if HEADER in text and FOOTER not in text:
        cure = f'if it is not, add "{FOOTER}" as its last line'
        raise Problem(text.rstrip().count("\n") + 1, f"the export may be cut off here; {cure}")
    return Form(root, problems)


def _entries(section: Section, top: Form) -> list[Entry]:
    forms = [top.form(section.key)] if section.is_single else top.forms(section.key)
    stated = [(form, section.normalised(dict(_values(section, form)))) for form in forms]
    if order := section.ordered_by:
        for form in forms:
            form.require(order)
        stated.sort(key=lambda each: place if isinstance(place := each[1].get(order), int) else 0)
    entries: dict[str, Entry] = {}
    for name, (form, values) in zip(section.names_of(values for _, values in stated), stated, strict=True):
        for key in section.free_form:
            if not isinstance(values.get(key, {}), dict):  # or a reference could become a name, and names are shown
                form.refuse(key, "must be a mapping of names to values, or {} for none")
        if not (name or section.is_single):
            form.problems.add(form.pairs.line, f"this item of {section.key} needs its {' or '.join(section.named_by)}")
        elif name in entries:
            first = entries[name].node.line
            form.problems.add(form.pairs.line, f"{section.label(name)} is also on line {first}; keep one")
        else:
            entries[name] = Entry(name, form.pairs, values)
    return list(entries.values())


def _values(section: Section, form: Form) -> Iterator[tuple[str, Any]]:
    form.allow_only(section.fields)
    for key, node in form.values.items():
        if key not in section.fields:
            continue
        if isinstance(node, Scalar) and node.plain and not node.text:
            form.refuse(key, 'has no value; give one, or write null, "", [] or {} for none')
        elif key in section.secrets:
            yield key, _secret(section, form, key)
        elif key in section.free_form:
            yield key, _free(node, section, form.problems)
        else:
            yield key, _typed(node, section.fields[key], form.problems)


def is_removable(section: Section, key: str) -> bool:
    """Of a secret."""
    return getattr(section.fields[key], "allow_blank", False) and key not in section.generated


def _secret(section: Section, form: Form, key: str) -> Reference | str:
    if isinstance(node := form.values[key], Scalar):
        if reference := _reference(node):
            return reference
        if (node.is_null or not node.text) and is_removable(section, key):
            return ""
    form.refuse(
        key,
        f"is a secret, which a file must not hold; write ${PREFIX}NAME with a NAME of your own, and set that "
        "variable for apply. If a real one has been committed, replace it",
    )
    return ""


def _reference(node: Scalar) -> Reference | None:
    found = REFERENCE.fullmatch(node.text)
    return Reference(found[1] or found[2], node.line) if found else None


def _typed(node: Node, field: object, problems: Problems) -> Any:
    """The field says what is meant: `no` is false for a switch and text for a name, and `1.10` keeps its zero."""
    child = getattr(field, "child", None)
    if isinstance(node, Items):
        return [_typed(item, child, problems) for item in node.items]
    if isinstance(node, Pairs):
        return {key: _typed(value, child, problems) for key, value in node.values.items()}
    if node.is_null:
        return None
    if _reference(node):
        problems.add(node.line, "only a secret or a Puppet parameter can come from the environment")
    if isinstance(field, _PLAIN_FIELDS):
        with contextlib.suppress(serializers.ValidationError):  # saving says it again, with all else that is wrong
            return field.to_internal_value(node.text)
    return node.text


def _free(node: Node, section: Section, problems: Problems) -> Any:
    """No field says what is meant here, so what could be meant in two ways is refused."""
    if isinstance(node, Items):
        return [_free(item, section, problems) for item in node.items]
    if isinstance(node, Pairs):
        return {key: _free(value, section, problems) for key, value in node.values.items()}
    if node.text.startswith((f"${PREFIX}", f"${{{PREFIX}")):
        if not section.holds_passwords:  # the next export would write it out
            problems.add(node.line, "a variable is no secret; write its value, or use `trimtab secret set`")
        elif reference := _reference(node):
            return reference
        else:
            form = f"${PREFIX} and then capitals, digits and underscores"
            problems.add(node.line, f"a reference stands alone, and is {form}")
    if not (node.plain and AMBIGUOUS.match(node.text)):
        return scalar_value(node)
    with contextlib.suppress(ValueError):
        if json.dumps(number := json.loads(node.text)) == node.text:
            return number
    meant = "true or false" if node.text.isalpha() else "a number with no needless zero or sign"
    problems.add(node.line, f"YAML is read in two ways here; put the value in quotes if it is text, or write {meant}")
    return None
