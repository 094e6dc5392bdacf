"""Decides whether a report is of a node's newest run. Its date alone cannot: either machine's clock may be wrong."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Arrival:
    started: float  # by the node's clock
    received: float  # by the server's wall clock
    heard: float  # by the listening clock

    @property
    def is_ahead(self) -> bool:
        return self.started >= self.received


@dataclass(frozen=True)
class Timeline:
    """What is kept of a node's reports to place the next."""

    heard: float  # when the newest arrived
    started: float = 0  # of the newest that was not dated in the future
    old_started: float | None = None  # of a report since then that was dated before it
    old_heard: float = 0


def place(timeline: Timeline, report: Arrival) -> tuple[bool, Timeline]:
    """Whether it is the newest, and the timeline with it."""
    if report.heard < timeline.heard:  # another worker has read a later one first
        is_newest = not report.is_ahead and report.started > timeline.started and timeline.started > 0
        return is_newest, replace(timeline, started=report.started) if is_newest else timeline
    if report.is_ahead:
        return True, Timeline(report.heard, timeline.started)
    both_clocks_went_back = timeline.started > report.received
    if report.started >= timeline.started or both_clocks_went_back or _keeps_pace(timeline, report):
        return True, Timeline(report.heard, report.started)
    return False, replace(timeline, old_started=report.started, old_heard=report.heard)


def _keeps_pace(timeline: Timeline, report: Arrival) -> bool:
    """Old reports that are posted again come in a rush. Those of a clock that is behind come as far apart as dated."""
    if timeline.old_started is None:
        return False
    return 0 < (report.started - timeline.old_started) / 2 <= report.heard - timeline.old_heard
