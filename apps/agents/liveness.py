"""Decides which agents have fallen silent, and whether the network is the likelier culprit."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

MISSED_HEARTBEATS = 3
SUSPICIOUS_SHARE = 0.3
SUSPICIOUS_COUNT = 5


class Liveness(StrEnum):
    ALIVE = "alive"
    SILENT = "silent"
    UNVERIFIED = "unverified"  # silent along with so many others that its last health stands


@dataclass(frozen=True)
class Standing:
    liveness: Liveness
    silent_since: datetime | None = None


@dataclass(frozen=True)
class Clock:
    """The span in which the server has been listening without a break. Time outside it counts against no agent."""

    since: datetime
    now: datetime
    period: timedelta

    def missed(self, heard: datetime) -> float:
        return (self.now - max(heard, self.since)) / self.period

    @property
    def late_before(self) -> datetime:
        """An agent last heard before this has surely missed a heartbeat."""
        return self.now - 1.5 * self.period


def judge(
    agents: Sequence[tuple[Standing, datetime]], fleet_size: int, last_return: datetime | None, clock: Clock
) -> list[Standing]:
    """`agents` are all that are late or not alive, each with when it was last heard. Returns their new standings."""
    standings = [Standing(Liveness.ALIVE) if _is_back(was, heard, clock) else was for was, heard in agents]
    heard_at = [heard for _, heard in agents]
    alive = [i for i, standing in enumerate(standings) if standing.liveness == Liveness.ALIVE]
    overdue = [i for i in alive if clock.missed(heard_at[i]) > MISSED_HEARTBEATS]
    unverified = [i for i, standing in enumerate(standings) if standing.liveness == Liveness.UNVERIFIED]

    if overdue:
        # Hosts that are cut off together run out of heartbeats over one period, so count the late ones too.
        late = [i for i in alive if clock.missed(heard_at[i]) > 1.5]
        recent = [s.silent_since for s in standings if s.silent_since and clock.now - s.silent_since < 2 * clock.period]
        since = min(recent, default=clock.now)
        together = [i for i, standing in enumerate(standings) if standing.silent_since == since]
        suspects = {*late, *together, *unverified}
        if _is_suspicious(len(suspects), fleet_size):
            since = next((standings[i].silent_since for i in unverified), None) or since
            return [Standing(Liveness.UNVERIFIED, since) if i in suspects else s for i, s in enumerate(standings)]
        for i in overdue:
            standings[i] = Standing(Liveness.SILENT, since)

    # Once the network is back, those that stay away get the usual time to show up.
    just_returned = any(was.liveness == Liveness.UNVERIFIED and _is_back(was, heard, clock) for was, heard in agents)
    waited = not just_returned and clock.missed(last_return or clock.since) > MISSED_HEARTBEATS
    if waited and not _is_suspicious(len(unverified), fleet_size):
        for i in unverified:
            standings[i] = Standing(Liveness.SILENT, standings[i].silent_since)
    return standings


def _is_back(standing: Standing, heard: datetime, clock: Clock) -> bool:
    return standing.liveness != Liveness.ALIVE and heard >= clock.late_before


def _is_suspicious(count: int, fleet_size: int) -> bool:
    return count >= SUSPICIOUS_COUNT and count > SUSPICIOUS_SHARE * fleet_size
