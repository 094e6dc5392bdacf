"""Decides whether a process that says hello is the agent restarted, or a copy of it."""

from dataclasses import dataclass
from enum import StrEnum

from apps.agents.liveness import LATE, Clock
from trimtab_agent.shared.wire import Hello

# Heartbeats are stored in batches, so one from just before a restart can be dated just after it.
_STORAGE_LAG = 2.0


class Outcome(StrEnum):
    ACCEPT = "accept"
    WAIT = ""
    NAME_TAKEN = "name-taken"
    OTHER_MACHINE = "other-machine"
    BOTH_RUNNING = "both-running"
    OLD_COPY = "old-copy"


CLASH_EXPLAINED = {
    Outcome.NAME_TAKEN: "asks to join under this name with a new identity",
    Outcome.OTHER_MACHINE: "runs on a data folder that was copied or moved from another machine",
    Outcome.BOTH_RUNNING: "runs on a copy of the agent's data folder while the first still reports",
    Outcome.OLD_COPY: "runs on a copy of the agent's data folder that is older than the one last seen",
}


@dataclass(frozen=True)
class Holder:
    session: str  # empty after a clean stop
    run: int
    machine: str
    place: str
    heard: float


def judge_hello(hello: Hello, holder: Holder, asking_since: float | None, clock: Clock) -> Outcome:
    """The holder is never displaced while it may be alive."""
    if holder.session and hello.session == holder.session:
        return Outcome.ACCEPT
    if hello.machine != holder.machine:
        return Outcome.OTHER_MACHINE
    if hello.run <= holder.run:
        # Heard once, it may be a delayed message from an earlier run.
        return Outcome.WAIT if asking_since is None else Outcome.OLD_COPY
    if not holder.session or hello.place == holder.place:
        return Outcome.ACCEPT
    if asking_since is not None and holder.heard > asking_since + _STORAGE_LAG:
        return Outcome.BOTH_RUNNING
    return Outcome.ACCEPT if clock.missed(holder.heard + _STORAGE_LAG) > LATE else Outcome.WAIT
