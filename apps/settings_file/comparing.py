"""Compares a file's section with what is stored. It only reads, so a large file needs no long hold of the lock."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from apps.core.questions import listed
from apps.core.rest.sections import Values
from apps.settings_file.reading import Entry, Part, Reference
from apps.settings_file.wanted import Wanted


class Due(NamedTuple):
    entry: Entry
    row: Any  # None for a new object
    before: Values
    values: Values


@dataclass
class Work:
    part: Part
    to_save: list[Due] = field(default_factory=list)
    to_delete: dict[str, Any] = field(default_factory=dict)  # rows, by name
    missing: list[tuple[str, Reference]] = field(default_factory=list)  # each with its object's label
    notes: list[str] = field(default_factory=list)


def compare(part: Part, variables: Mapping[str, str], prune: bool) -> Work:
    section, work = part.section, Work(part)
    stored = section.stored()
    for entry in part.entries:
        row, before = stored.pop(entry.name, (None, None))
        label, wanted = section.label(entry.name), Wanted(section, entry, before, variables, prune)
        work.missing += [(label, each) for each in wanted.missing]
        if unset := [each.variable for each in wanted.unset]:
            work.notes.append(f"{label} keeps what is stored for what is not set: {listed(unset)}.")
        if wanted.left_out:
            work.notes.append(f"{label} keeps what only --prune would remove: {listed(wanted.left_out)}.")
        if wanted.to_save and not wanted.missing:
            work.to_save.append(Due(entry, row, before or section.defaults, wanted.to_save))
    others = {name: row for name, (row, _) in stored.items() if name not in section.permanent}
    if prune:
        work.to_delete = others
    elif others:
        work.notes.append(f"{section.key} keeps what only --prune would delete: {listed(list(others))}.")
    return work
