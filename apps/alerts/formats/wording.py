"""A message as plain text of bounded size, for the receivers that show it to people."""

from collections.abc import Iterable, Iterator

from django.conf import settings

from apps.alerts.message import MOST_LISTED, Message
from apps.alerts.models import Reason, Route
from apps.core.pages.commands import apart
from apps.findings.groups import Group
from trimtab_agent.shared.text import one_line

LONGEST_LINE = 300
LONGEST_SECTION = 8000
_NOTES = {
    Reason.FLAPPING: "This keeps coming back, and each time ends before the grace period does.",
    Reason.TEST: "This is a test. Findings that match this route will reach you the same way.",
}


def headline(route: Route, message: Message) -> str:
    """A receiver has only one word for an incident that is over, so this says whether anything was cured."""
    state, title = message.state, message.title(route)
    if message.reason == Reason.ENDED:
        ended = [each for each in message.findings if each.resolution]
        if message.note or not ended or not all(each.ends_by_remedy for each in ended):
            state = "ENDED without a cure"
        elif len(ended) == 1:
            title += f". {ended[0].resolution}"
    return clip(one_line(f"{state}: {title}"), 1000)


def link(message: Message) -> tuple[str, str]:
    """Its label and its address."""
    return "Open the cure" if message.has_cure else "Open in Trimtab", settings.PUBLIC_URL + message.cure_url


def sections(message: Message) -> dict[str, str]:
    """In the order of reading. The keys are part of what PagerDuty and Alertmanager are sent."""
    found = {"note": message.note or _NOTES.get(message.reason, "")}
    if len(message.causes) == 1:
        found |= _of_cause(message.causes[0], message.has_cure)
        found["changes"] = "\n".join(f"{each.at:%H:%M:%S} UTC  {each.text}" for each in message.changes)
    else:
        found["causes"] = _listed(map(_cause_line, message.causes), len(message.causes))
    return {name: clip(text, LONGEST_SECTION) for name, text in found.items() if text}


def _of_cause(cause: Group, has_cure: bool) -> dict[str, str]:
    lead, count = cause.lead, len(cause.findings)
    members = (f"{each}. {each.resolution}" if each.resolution else str(each) for each in cause.findings)
    return {
        "ended": lead.resolution,
        "cause": lead.cause,
        "cure": "\n".join(_remedy_lines(lead.remedy, lead.commands)) if has_cure else "",
        "findings": _listed(members, count) if count > 1 else "",
    }


def _remedy_lines(remedy: str, commands: list[str]) -> Iterator[str]:
    """A command has a line of its own, so that it can be copied."""
    return (line for pair in apart(remedy, commands) for line in pair if line)


def _cause_line(cause: Group) -> str:
    lead = cause.lead
    return f"{cause.title}. " + (f"{lead.ending.capitalize()}: {lead.resolution}" if lead.resolution else lead.cause)


def _listed(lines: Iterable[str], count: int) -> str:
    shown = [clip(one_line(line), LONGEST_LINE) for line, _ in zip(lines, range(MOST_LISTED), strict=False)]
    return "\n".join(shown + [f"and {count - len(shown):,} more"] * (count > len(shown)))


def clip(text: str, longest: int) -> str:
    """In bytes of UTF-8, which is within a limit however the receiver counts characters."""
    whole = text.encode()
    return text if len(whole) <= longest else whole[: longest - 3].decode(errors="ignore") + "…"
