"""Applies a file in one write. A plan is the same write, undone, so it cannot differ from the apply."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Max
from rest_framework import exceptions

from apps.agents.models import Host
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import snapshot, writing
from apps.core.errors import Conflict, Refusal
from apps.core.models import AuditEntry
from apps.core.rest.sections import Section
from apps.settings_file import reading
from apps.settings_file.comparing import Due, Work, compare
from apps.settings_file.outcome import ADD, CHANGE, DELETE, Change, Outcome, differences
from apps.settings_file.reading import Entry, Part
from trimtab_agent.shared.manifest.problems import Problems
from trimtab_agent.shared.text import one_line, quoted

# Nothing else is written while the changes are made, and an agent's write is refused after it has waited for 3 s.
SECONDS_WITH_HOSTS = 2.5
SECONDS_WITH_NO_HOSTS = 100  # no agent waits, and the command does for 120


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
    parts = reading.read(order.text.encode(), sections, problems)
    with writing():  # so that no earlier entry is still to be committed
        last_entry = AuditEntry.objects.aggregate(last=Max("pk", default=0))["last"]
    with snapshot():
        works = [compare(part, order.variables, order.prune) for part in parts]
    with contextlib.suppress(_Undo), writing():
        outcome = _Run(order, sections, problems).make_changes(works, _somebody_acted(last_entry))
        if order.seen and order.seen != outcome.seen:
            raise Conflict("What the file would change is no longer what you were shown. Nothing was done.")
        if order.plan or not outcome.changes:
            raise _Undo
        audit.entry(actor, "settings.apply", problems.file, "", outcome.counts).save()
    return outcome


def _somebody_acted(last_entry: int) -> bool:
    """Joins and registrations are logged under tokens too, all the time, and change no setting."""
    since = AuditEntry.objects.filter(pk__gt=last_entry, actor_kind__in=("user", "token"))
    return since.exclude(action__regex=r"^(host|service)\.").exists()


class _Run:
    def __init__(self, order: Order, sections: Sequence[Section], problems: Problems) -> None:
        self._order, self._problems = order, problems
        self._sections = {section.key: section for section in sections}
        self._seconds = SECONDS_WITH_HOSTS if Host.objects.in_service().exists() else SECONDS_WITH_NO_HOSTS
        self._deadline = time.monotonic() + self._seconds
        self.outcome = Outcome()

    def make_changes(self, works: list[Work], is_stale: bool) -> Outcome:
        with contextlib.ExitStack() as stack:
            for section in self._sections.values():
                stack.enter_context(section.during_apply(self.outcome.stakes))
            works = [self._save_all(work, is_stale) for work in works]
            self._problems.raise_any()
            for work in reversed(works):  # what refers to an object goes before it
                self._prune(work)
            for work in works:
                self._check_survivors(work.part)
                self._check_order(work.part)
                self._check_mentions(work.part)
            self._problems.raise_any()
        return self.outcome

    def _save_all(self, work: Work, is_stale: bool) -> Work:
        """Returns the work, compared anew if what it was compared with may have changed."""
        part, section = work.part, work.part.section
        if is_stale or any(change.section == section.rests_on for change in self.outcome.changes):
            work = compare(part, self._order.variables, self._order.prune)
        self.outcome.notes += work.notes
        for label, each in work.missing:
            why = "is not set, and no stored value can stand in for it; set it for apply"
            self._problems.add(each.line, f"{label}: {each.variable} {why}")
        for due in work.to_save:
            with self._attempt(section.label(due.entry.name), part, due.entry):
                self._save(section, due)
        return work

    def _save(self, section: Section, due: Due) -> None:
        entry, row, before, values = due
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

    def _prune(self, work: Work) -> None:
        part, section = work.part, work.part.section
        if work.to_delete:
            self.outcome.stakes += section.stakes_of_deleting(list(work.to_delete.values()))
        for name, row in work.to_delete.items():
            with self._attempt(f"{section.label(name)} is not in the file, and cannot be deleted", part):
                section.delete(row)
                self.outcome.changes.append(Change(DELETE, section.key, name))

    def _check_survivors(self, part: Part) -> None:
        section = part.section
        if not section.is_single and section.queryset.count() < len(part.entries):
            left = section.stored()
            for entry in (each for each in part.entries if each.name not in left):
                why = "belongs to something that --prune deletes; put that in the file, or take this out"
                self._problems.add(entry.node.line, f"{section.label(entry.name)} {why}")

    def _check_order(self, part: Part) -> None:
        """Of those that tie, the older goes first, whatever the file says."""
        section, key = part.section, part.section.ordered_by
        if not key or len({entry.values[key] for entry in part.entries}) == len(part.entries):
            return
        places = {name: place for place, name in enumerate(section.stored())}
        for first, second in itertools.pairwise(part.entries):
            if first.values[key] == second.values[key] and places[first.name] > places[second.name]:
                why = f"would come after the older one on line {second.node.line}; give each its own {key}"
                self._problems.add(first.line_of([key]), f"{section.label(first.name)} {why}")

    def _check_mentions(self, part: Part) -> None:
        section = part.section
        for key, other in section.mentions.items():
            known = self._sections[other].stored()
            self.outcome.notes += [
                f"{self._problems.file}:{entry.line_of([key, place])}: {section.label(entry.name)} "
                f"names {quoted(name)}, which is not among the {other}."
                for entry in part.entries
                for place, name in enumerate(entry.values.get(key, ()))
                if name not in known
            ]

    @contextlib.contextmanager
    def _attempt(self, label: str, part: Part, entry: Entry | None = None) -> Iterator[None]:
        """A refusal is noted and the work goes on, so that one try shows every fault."""
        if time.monotonic() > self._deadline:
            why = (
                f"other writes can wait for only {self._seconds:g} s, in which {len(self.outcome.changes):,} changes "
                "fit; nothing was changed, so apply fewer at a time"
            )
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
