"""Builds that take too long."""

from datetime import timedelta

from apps.agents.liveness import Clock
from apps.core.changes import writing
from apps.hypervisors import building
from apps.hypervisors.models import Attempt, SchedulerSettings


@writing()
def chase_builds(clock: Clock) -> None:
    """Time when the server was not listening counts against no build."""
    settings = SchedulerSettings.current()
    first_deadline = timedelta(seconds=min(settings.build_stall, settings.build_timeout))
    in_flight = Attempt.objects.filter(outcome=Attempt.Outcome.BUILDING).exclude(instance=None)
    for attempt in in_flight.filter(started_at__lte=clock.now - first_deadline):
        age = (clock.now - max(attempt.started_at, clock.since)).total_seconds()
        if age >= settings.build_timeout:
            building.abandon(attempt, f"No result in {settings.build_timeout:g} s.")
        elif age >= settings.build_stall and not attempt.stalled:
            building.note_stall(attempt)
