"""Dates to show for the scheduler's times, which are readings of the listening clock."""

from datetime import UTC, datetime, timedelta

from django.utils import timezone

from apps.core import clocks


def expected(reading: float) -> datetime:
    """When the clock shows this, if it runs without a break. Two calls can differ by a second."""
    return timezone.now() + timedelta(seconds=reading - clocks.listened())


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
