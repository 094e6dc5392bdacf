"""Decides which agents have fallen silent, and whether the network is the likelier culprit."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

MISSED_HEARTBEATS = 3
LATE = 1.5  # periods after which a heartbeat has surely been missed
SUSPICIOUS_SHARE = 0.3
SUSPICIOUS_COUNT = 5


class Liveness(StrEnum):
    ALIVE = "alive"
    SILENT = "silent"
    UNVERIFIED = "unverified"  # its last health stands: it is silent along with many, or cannot be looked at


@dataclass(frozen=True, order=True)
class Onset:
    """When a silence was declared. Agents that fell silent together share it."""

    listened: float
    at: datetime


@dataclass(frozen=True)
class LivenessState:
    liveness: Liveness
    onset: Onset | None = None


@dataclass(frozen=True)
class Clock:
    """In seconds of listening, so that time when the server could not hear counts against no agent."""

    now: float
    period: float

    def missed(self, heard: float) -> float:
        return (self.now - heard) / self.period

    @property
    def late_before(self) -> float:
        return self.now - LATE * self.period


@dataclass(frozen=True)
class Doubted:
    """An agent that is late, or not alive."""

    state: LivenessState
    heard: float
    is_expected: bool = False  # it said goodbye or is in maintenance, so its silence is no sign of a bad network


def judge(
    agents: Sequence[Doubted], fleet_size: int, last_return: float | None, clock: Clock, today: datetime
) -> list[LivenessState]:
    """Returns their new states. `today` only dates a new silence."""
    back = [each.state.liveness != Liveness.ALIVE and each.heard >= clock.late_before for each in agents]
    states = [
        LivenessState(Liveness.ALIVE) if is_back else each.state for each, is_back in zip(agents, back, strict=True)
    ]
    _declare_overdue(agents, states, fleet_size, clock, today)

    # Once the network is back, those that stay away get the usual time to show up.
    unverified = [i for i, state in enumerate(states) if state.liveness == Liveness.UNVERIFIED]
    just_returned = any(back[i] and each.state.liveness == Liveness.UNVERIFIED for i, each in enumerate(agents))
    waited = not just_returned and (last_return is None or clock.missed(last_return) > MISSED_HEARTBEATS)
    # The late count too: a mass silence is stored in batches, and they may be its rest.
    late = [i for i, state in enumerate(states) if state.liveness == Liveness.ALIVE and not back[i]]
    if waited and not _is_suspicious(len(unverified) + sum(not agents[i].is_expected for i in late), fleet_size):
        for i in unverified:
            if clock.missed(agents[i].heard) > MISSED_HEARTBEATS:
                states[i] = LivenessState(Liveness.SILENT, states[i].onset)
    return states


def _declare_overdue(
    agents: Sequence[Doubted], states: list[LivenessState], fleet_size: int, clock: Clock, today: datetime
) -> None:
    missed = {i: clock.missed(agents[i].heard) for i, each in enumerate(states) if each.liveness == Liveness.ALIVE}
    overdue = [i for i, count in missed.items() if count > MISSED_HEARTBEATS]
    if not overdue:
        return
    # They join a silence that was declared after they had missed a heartbeat, however long ago that was stored.
    first_missed = min(agents[i].heard for i in overdue) + clock.period
    recent = [each.onset for each in states if each.onset and each.onset.listened > first_missed]
    since = min(recent, default=Onset(clock.now, today))
    # Hosts that are cut off together run out of heartbeats over one period, so the late ones count too.
    together = [i for i, each in enumerate(states) if each.onset == since or missed.get(i, 0) > LATE]
    suspects = [i for i in together if not agents[i].is_expected]
    for i in overdue:
        states[i] = LivenessState(Liveness.SILENT, since)
    if _is_suspicious(len(suspects), fleet_size):
        for i in suspects:
            states[i] = LivenessState(Liveness.UNVERIFIED, since)


def _is_suspicious(count: int, fleet_size: int) -> bool:
    return count >= SUSPICIOUS_COUNT and count > SUSPICIOUS_SHARE * fleet_size
