"""What an app gives to a timeline. It names rows that it keeps anyway, and has words for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db import models
from django.db.models import F, Q, QuerySet

from apps.core.actor import Actor
from apps.core.periods import within
from trimtab_agent.shared.text import one_line

LONGEST_TEXT = 400
LONGEST_QUOTE = 160


class EntryKind(models.TextChoices):
    RUN = "run"
    REVISION = "revision"
    DRIFT = "drift"
    CHECK = "check"
    FINDING = "finding"
    GUEST = "guest"
    LOCK = "lock"
    ACTION = "action"


class OfService(NamedTuple):
    id: str
    name: str
    check_ids: Sequence[str]


@dataclass(frozen=True)
class Subject:
    """Whose timeline it is, and who reads it. Hosts go by name, which outlasts a retirement."""

    hosts: Sequence[str]
    reader: Actor
    service: OfService | None = None


class Words(NamedTuple):
    host: str
    text: str
    url: str
    status: str = ""  # a word for a badge
    began: datetime | None = None  # if that was before the row's own time


@dataclass(frozen=True)
class Entry:
    at: datetime
    kind: str
    host: str
    text: str
    url: str
    status: str
    began: datetime


@dataclass(frozen=True)
class Strand:
    """Rows of one kind that the subject's reader may see."""

    kind: EntryKind
    rows: QuerySet
    time_field: str
    describe: Callable[[Any], Words]
    changes: Q | None = None  # those that changed the host, and so may have caused a finding; Q() for all
    lag: timedelta = timedelta()  # how long after it began a row can be dated

    def between(self, since: datetime | None, until: datetime | None) -> QuerySet:
        """Newest first."""
        rows = self.rows.filter(within(self.time_field, since, until))
        return rows.annotate(entry_at=F(self.time_field)).order_by("-entry_at", "-pk")

    def entry(self, row: Any) -> Entry:
        """For a row from `between`."""
        words = self.describe(row)
        text = one_line(_cut(words.text, LONGEST_TEXT))
        began = words.began or row.entry_at
        return Entry(row.entry_at, self.kind.value, words.host, text, words.url, words.status, began)


def first_line(text: str) -> str:
    """Of a message or an output, to stand within an entry."""
    return _cut(text.strip().partition("\n")[0].strip(), LONGEST_QUOTE)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
