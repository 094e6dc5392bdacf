"""How much the gateway takes from whom. Nothing that succeeds is counted by address, so a fleet may share one."""

from dataclasses import dataclass, field

from apps.core.limits import Places, Rate, share_of_files
from trimtab_agent.shared import wire


def _agent_requests() -> Rate:
    return Rate("requests from this agent", per_second=500, burst=2000)


def _agent_calls() -> Places:
    return Places("calls from this agent", each=32)


def _polls() -> Places:
    return Places("parked polls", each=16, total=share_of_files(0.6, most=50_000))


def _blocking_reads() -> Places:
    """Apart from the agents' polls, which they must not crowd out. A caller may watch as much as an agent may."""
    return Places("blocking reads", each=wire.MAX_WATCHED_TOPICS, total=share_of_files(0.25, most=20_000))


def _django_requests() -> Places:
    return Places("open requests", each=512)


def _bad_credentials() -> Rate:
    return Rate("requests with bad credentials from this address", per_second=20, burst=500)


@dataclass(frozen=True)
class Limits:
    agent_requests: Rate = field(default_factory=_agent_requests)
    agent_calls: Places = field(default_factory=_agent_calls)
    polls: Places = field(default_factory=_polls)
    blocking_reads: Places = field(default_factory=_blocking_reads)
    django_requests: Places = field(default_factory=_django_requests)
    bad_credentials: Rate = field(default_factory=_bad_credentials)
    body_seconds: float = 30.0  # for a body of up to 512 KiB to arrive
    # Seconds that a write may wait for its turn. Each is less than the agent waits, or the work would be for nobody.
    write_patience: float = 3.0
    large_fleet_sync_patience: float = 8.0
    assignment_patience: float = 8.0
    run_patience: float = 45.0
