"""Applies a file in one write. A plan is the same write, undone, so it cannot differ from the apply."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from django.core.exceptions import ValidationError
from django.db import transaction
from rest_framework import exceptions

from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import writing
from apps.core.errors import Conflict, Refusal
from apps.core.questions import listed
from apps.core.rest.sections import Section, Values
from apps.settings_file import reading
from apps.settings_file.outcome import ADD, CHANGE, DELETE, Change, Outcome, differences
from apps.settings_file.reading import Entry, Part
from apps.settings_file.wanted import Wanted
from trimtab_agent.shared.manifest.problems import Problems
from trimtab_agent.shared.text import one_line, quoted

# Nothing else is written during an apply, and Trimtab counts as blind once a write has waited for 10 s.
MOST_CHANGES = 500
LONGEST_SECONDS = 8


class Order(msgspec.Struct, forbid_unknown_fields=True):
    text: str
    file: str = "settings.yaml"
    variables: dict[str, str] = {}
    plan: bool = False
    prune: bool = False
    seen: str = ""


class _Undo(Exception):
    pass


def apply(order: Order, sections: Sequence[Section], *, actor: Actor) -> Outcome:
    """Raises BadRevision, with each fault's file and line."""
    actor.require(Role.ADMIN)
    problems = Problems(main=one_line(order.file[-256:]))
    parts = reading.read(order.text.encode(), sections, problems, prune=order.prune)
    with contextlib.suppress(_Undo), writing():
        outcome = _Run(order, sections, problems).make_changes(parts)
        if order.seen and order.seen != outcome.seen:
            raise Conflict("What the file would change is no longer what you were shown. Nothing was done.")
        if order.plan or not outcome.changes:
            raise _Undo
        audit.entry(actor, "settings.apply", problems.file, "", outcome.counts).save()
    return outcome


class _Run:
    def __init__(self, order: Order, sections: Sequence[Section], problems: Problems) -> None:
        self._order, self._problems = order, problems
        self._sections = {section.key: section for section in sections}
        self._budget, self._deadline = MOST_CHANGES, time.monotonic() + LONGEST_SECONDS
        self.outcome = Outcome()

    def make_changes(self, parts: list[Part]) -> Outcome:
        with contextlib.ExitStack() as stack:
            for section in self._sections.values():
                stack.enter_context(section.during_apply(self.outcome.stakes))
            others = [(part, self._save_all(part)) for part in parts]
            self._problems.raise_any()
            for part, rows in reversed(others):  # what refers to an object goes before it
                self._prune(part, rows)
            for part in parts:
                self._check_references(part)
            self._problems.raise_any()
        self.outcome.stakes = list(dict.fromkeys(self.outcome.stakes))
        return self.outcome

    def _save_all(self, part: Part) -> dict[str, Any]:
        """Returns the rows that the file lacks, by name."""
        section, stored, due = part.section, part.section.stored(), []
        for entry in part.entries:
            row, before = stored.pop(entry.name, (None, None))
            wanted = Wanted(section, entry, before, self._order.variables, self._order.prune)
            self._tell(section.label(entry.name), wanted)
            if wanted.to_save and not wanted.missing:
                due.append((entry, row, before or section.defaults, wanted.to_save))
        self._spend(part, len(due))
        for entry, row, before, values in due:
            with self._attempt(section.label(entry.name), part, entry):
                self._save(section, entry, row, before, values)
        return {name: row for name, (row, _) in stored.items() if name not in section.permanent}

    def _tell(self, label: str, wanted: Wanted) -> None:
        for each in wanted.missing:
            why = "is not set, and no stored value can stand in for it; set it for apply"
            self._problems.add(each.line, f"{label}: {each.variable} {why}")
        if unset := [each.variable for each in wanted.unset]:
            self.outcome.notes.append(f"{label} keeps what is stored for what is not set: {listed(unset)}.")
        if wanted.left_out:
            self.outcome.notes.append(f"{label} keeps what only --prune would remove: {listed(wanted.left_out)}.")

    def _save(self, section: Section, entry: Entry, row: Any, before: Values, values: Values) -> None:
        after = section.save(row, values)
        found = differences(section, before, after)
        if row is not None and not found:  # it was only spelt in another way, and a save may restart a poll
            raise _Undo
        keys = [each.key for each in found]
        shown = [each for each in found if each.key not in section.named_by]
        self.outcome.changes.append(Change(ADD if row is None else CHANGE, section.key, entry.name, shown))
        if row is not None:
            self.outcome.stakes += section.stakes_of_changing(row, keys)
        self.outcome.notes += [
            f"{section.label(entry.name)} gets a {key} that nobody is shown. To know it, give your own."
            for key in section.generated
            if key in keys and after[key] and key not in values
        ]

    def _prune(self, part: Part, rows: dict[str, Any]) -> None:
        section = part.section
        if rows and not self._order.prune:
            self.outcome.notes.append(f"{section.key} keeps what only --prune would delete: {listed(list(rows))}.")
        elif rows:
            self._spend(part, len(rows))
            self.outcome.stakes += section.stakes_of_deleting(list(rows.values()))
            for name, row in rows.items():
                with self._attempt(f"{section.label(name)} is not in the file, and cannot be deleted", part):
                    section.delete(row)
                    self.outcome.changes.append(Change(DELETE, section.key, name))

    def _check_references(self, part: Part) -> None:
        section = part.section
        if any(change.action == DELETE for change in self.outcome.changes):
            left = section.stored()
            for entry in (each for each in part.entries if each.name not in left):
                why = "belongs to something that --prune deletes; put that in the file, or take this out"
                self._problems.add(entry.node.line, f"{section.label(entry.name)} {why}")
        for key, other in section.mentions.items():
            known = self._sections[other].stored()
            self.outcome.notes += [
                f"{self._problems.file}:{entry.line_of([key, place])}: {section.label(entry.name)} "
                f"names {quoted(name)}, which is not among the {other}."
                for entry in part.entries
                for place, name in enumerate(entry.values.get(key, ()))
                if name not in known
            ]

    def _spend(self, part: Part, changes: int) -> None:
        self._budget -= changes
        if self._budget < 0:
            self._problems.add(part.line, f"one apply changes at most {MOST_CHANGES:,} objects; do it in several steps")
            self._problems.raise_any()

    @contextlib.contextmanager
    def _attempt(self, label: str, part: Part, entry: Entry | None = None) -> Iterator[None]:
        """A refusal is noted and the work goes on, so that one try shows every fault."""
        if time.monotonic() > self._deadline:
            why = f"the changes up to here took over {LONGEST_SECONDS} s, and are undone; apply them in several steps"
            self._problems.add(entry.node.line if entry else part.line, why)
            self._problems.raise_any()
        try:
            with contextlib.suppress(_Undo), transaction.atomic():
                yield
        except (exceptions.ValidationError, ValidationError, Refusal) as error:
            for path, message in _messages(_detail(error)):
                key = f"{path[0]}: " if path and path[0] in part.section.fields else ""
                self._problems.add(entry.line_of(path) if entry else part.line, f"{label}: {key}{message}")


def _detail(error: Exception) -> Any:
    if isinstance(error, ValidationError):
        return error.message_dict if hasattr(error, "error_dict") else error.messages
    return error.detail if isinstance(error, exceptions.ValidationError) else str(error)


def _messages(detail: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[tuple[object, ...], str]]:
    if isinstance(detail, dict):
        for key, inner in detail.items():
            yield from _messages(inner, (*path, key))
    elif isinstance(detail, list):
        for inner in detail:
            yield from _messages(inner, path)
    elif getattr(detail, "code", "") == "does_not_exist":
        yield path, "There is none of this name, in the file or on the server."
    else:
        yield path, str(detail)[:1000]
