"""The values that tables show. Each knows its HTML, and its plain text for CSV."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.http import urlencode
from django.utils.safestring import SafeString

from apps.core.actor import Role

# The stylesheet gives each tone a shape as well as a colour.
_TONES = {
    "good": "passing healthy in_sync alive resolved sent approved usable active running ready built "
    "complete passed unchanged",
    "warn": "warning degraded unauthorized unverified corrective both paused halted partial quarantined drifted behind",
    "unknown": "unknown",
    "pending": "pending",
    "maintenance": "maintenance",
    "intentional": "intentional",
    "bad": "critical silent zombie orphan stale failed broken lost rejected refused stray overdue unbootable missing",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


@dataclass(frozen=True)
class Cell:
    text: str

    def html(self) -> SafeString:
        return format_html('<span class="word">{}</span>', self.text) if self.text else SafeString()


@dataclass(frozen=True)
class Link(Cell):
    url: str
    wide: bool = False

    def html(self) -> SafeString:
        return format_html('<a class="word{}" href="{}">{}</a>', " wide" if self.wide else "", self.url, self.text)


def host_link(name: str) -> Cell:
    return Link(name, reverse("host", args=[name])) if name else Cell("")


class Badge(Cell):
    def html(self) -> SafeString:
        tone = _TONE_OF.get(self.text, "plain")
        return format_html('<span class="badge {}">{}</span>', tone, self.text.replace("_", " "))


class Code(Cell):
    def html(self) -> SafeString:
        return format_html('<code class="word wide">{}</code>', self.text)


class Prose(Cell):
    """A sentence, which may wrap."""

    def html(self) -> SafeString:
        return format_html('<span class="prose">{}</span>', self.text) if self.text else SafeString()


class Phrase(Cell):
    """A few words, which wrap to leave room for a sentence beside them."""

    def html(self) -> SafeString:
        return format_html('<span class="phrase">{}</span>', self.text) if self.text else SafeString()


class _Number(Cell):
    def html(self) -> SafeString:
        return Cell(f"{int(self.text):,}").html()


@dataclass(frozen=True)
class _Time(Cell):
    def html(self) -> SafeString:
        # The script turns this into "3 min ago", so a page does not change just because time passes.
        exact = self.text.replace("T", " ").replace("Z", " UTC")
        return format_html('<time datetime="{}" title="{}">{}</time>', self.text, exact, exact)


@dataclass(frozen=True)
class _Chips(Cell):
    items: tuple[str, ...]

    def html(self) -> SafeString:
        return format_html_join(" ", '<span class="chip">{}</span>', ((item,) for item in self.items))


def cell(value: object) -> Cell:
    if isinstance(value, Cell):
        return value
    if isinstance(value, datetime):
        return _Time(value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))
    if type(value) is int:
        return _Number(str(value))
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in sorted(value.items())]
    if isinstance(value, list | tuple):
        items = tuple(map(str, value))
        return _Chips(", ".join(items), items)
    return Cell("" if value is None else str(value))


# A button whose label starts with one of these takes something away. It comes last, and looks unlike the others.
_DESTROYING = (
    *("Clear", "Delete", "Dismiss", "End session", "Evict", "Force"),
    *("Give up", "Power off", "Remove", "Retire", "Revoke"),
)


class Labelled:
    label: str

    @property
    def destroys(self) -> bool:
        return self.label.startswith(_DESTROYING)


@dataclass(frozen=True)
class Button(Labelled):
    """Calls a route of the REST API with the person's session, so it can do no more than the API lets them.

    `confirm` opens its question. What is at stake follows, and is fetched at the press: see `apps.core.questions`.
    """

    label: str
    url: str
    role: str
    confirm: str = ""
    method: str = "post"

    def about(self, mark: object) -> "Button":
        """Names what it was drawn for, as its action's terms mark that: by default, the row's key."""
        return replace(self, url=self.url + ("&" if "?" in self.url else "?") + urlencode({"about": str(mark)}))


def page_button(label: str, url: str) -> Button:
    return Button(label, url, Role.VIEWER, method="get")
