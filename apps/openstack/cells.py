"""How the console shows a verdict, and the builds behind it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from apps.core.pages.cells import Cell, cell
from apps.openstack.models import ComputeHost

_TONES = {
    **dict.fromkeys(("clear", "up", "observed"), "good"),
    **dict.fromkeys(("sidelined", "degraded", "partial", "unobserved"), "warn"),
    **dict.fromkeys(("broken", "down"), "bad"),
    "unknown": "unknown",
}
_BLAME = {
    "host": "failed here, and the host is to blame",
    "image": "its image {image} fails elsewhere too",
    "request": "failed wherever it was tried",
    "delete": "deleted in mid-build",
    "unclear": "failed here, for no clear reason",
}


class Status(Cell):
    """Its last word sets its tone."""

    def html(self) -> SafeString:
        return format_html('<span class="badge {}">{}</span>', _TONES.get(self.text.split()[-1], "plain"), self.text)


def verdict(row: Any) -> Status:
    return Status(("probably " if row.probable else "") + row.current_verdict)


def service(row: Any) -> Status:
    return Status(row.current_state if row.enabled else f"{row.current_state}, disabled")


def penalty(row: Any) -> str:
    if row.failed_builds:
        return f"{row.failed_builds:,} failed build{'s' if row.failed_builds > 1 else ''}"
    return "none" if row.current_verdict == ComputeHost.Verdict.CLEAR else ""


@dataclass(frozen=True)
class FailedBuild:
    at: datetime
    name: str
    server: str
    project: str
    why: str
    fault: str


def failed_builds(row: ComputeHost) -> list[FailedBuild]:
    return [
        FailedBuild(
            datetime.fromisoformat(each["at"]),
            each["name"],
            each["server"],
            each["project"],
            f"then booted on {each['booted_on']}" if each["booted_on"] else _BLAME[each["blame"]].format(**each),
            each["fault"],
        )
        for each in row.failures
    ]


@dataclass(frozen=True)
class _Builds(Cell):
    builds: list[FailedBuild]
    more: int

    def html(self) -> SafeString:
        line = '<span class="prose" title="Server {} of project {}">{} “{}”: {}</span>'
        lines = ((each.server, each.project, cell(each.at).html(), each.name, each.why) for each in self.builds)
        rest = format_html('<span class="prose">and {} more</span>', self.more) if self.more else SafeString()
        return format_html_join("", line, lines) + rest


def builds_behind(row: ComputeHost, most: int = 3) -> Cell:
    builds = failed_builds(row)
    text = "; ".join(f"{each.server}: {each.why}" for each in builds)
    return _Builds(text, builds[:most], max(0, row.failed_builds - most))
