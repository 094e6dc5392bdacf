"""Counts and times, for a sentence."""

from datetime import UTC, datetime

from trimtab_agent.shared.durations import describe_seconds


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def between(earlier: datetime, later: datetime) -> str:
    return describe_seconds(max(round((later - earlier).total_seconds()), 0))


def time_left(now: datetime, end: datetime) -> str:
    """Rounded, or four hours would be three a moment after they were set."""
    seconds = max((end - now).total_seconds(), 0)
    step = next((size for size in (86400, 3600, 60) if seconds >= 2 * size), 1)
    return describe_seconds(round(seconds / step) * step)


def utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most].rstrip()} [...]"
