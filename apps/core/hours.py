"""The hours of the last day, as charts count them."""

from datetime import UTC, datetime, timedelta

HOURS = 24


def hour_of(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


def last_hours(now: datetime) -> list[datetime]:
    """Oldest first, up to the one that is under way."""
    return [hour_of(now) - timedelta(hours=back) for back in reversed(range(HOURS))]
