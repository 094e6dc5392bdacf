"""Works out a build's attempts from its server's actions, and Nova's hidden counter from the attempts."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise

from trimtab_agent.watch.openstack.known import LONG_AGO, Attempt, Build, Outcome, Server
from trimtab_agent.watch.openstack.shapes import Event, utc

BUILD_EVENT = "compute__do_build_and_run_instance"
_LAST_WRITE = timedelta(seconds=2)  # a host closes the event just after it has set the server's status


def build_of(server: Server, events: list[Event], deleted_at: datetime | None, now: datetime) -> Build:
    """`events` are the create action's build events, one for each attempt.

    Nova writes each attempt's result and finish onto the first of them. So an attempt is known to have failed because
    another followed it, and the last one is judged by the server.
    """
    # Nova lists the newest first, and with MySQL's whole seconds only that order can settle a tie.
    events = sorted(events, key=lambda event: event.start_time, reverse=True)[::-1]
    attempts = [
        Attempt(event.host or "", utc(event.start_time), utc(following.start_time), "failed")
        for event, following in pairwise(events)
    ]
    closed = len(events) == 1 and events[0].finish_time is not None and bool(server.launched or server.fault)
    finished = server.status != "BUILD" and (closed or now - server.updated > _LAST_WRITE)
    if events:
        started = utc(events[-1].start_time)
        finish = max((utc(event.finish_time) for event in events if event.finish_time), default=LONG_AGO)
        ended = max(started, finish)
        outcome = _last_outcome(server, finish >= started, bool(deleted_at and deleted_at < ended))
        attempts.append(Attempt(events[-1].host or "", started, ended, outcome))
    return Build(
        server.id, server.name, server.project, server.image, server.created, tuple(attempts), server.fault, finished
    )


def _last_outcome(server: Server, closed: bool, deleted_meanwhile: bool) -> Outcome:
    if server.status == "BUILD":
        return "running"
    if deleted_meanwhile:
        return "cancelled"
    if server.launched:
        return "succeeded"
    # A failed build gives up its host and leaves a fault. One that a restart cut short does neither.
    if not server.fault and (not closed or (server.status == "ERROR" and server.host)):
        return "interrupted"
    return "failed"


@dataclass
class Record:
    """A host's last success, and the failures that Nova has counted since, oldest first."""

    success: tuple[Attempt, Build] | None = None
    failures: list[tuple[Attempt, Build]] = field(default_factory=list)


def records(builds: Iterable[Build]) -> dict[str, Record]:
    pairs = [(attempt, build) for build in builds for attempt in build.attempts]
    found: dict[str, Record] = defaultdict(Record)
    # MySQL keeps whole seconds. In a tie the success is taken as the later, so that no host is accused by chance.
    for attempt, build in sorted(pairs, key=lambda pair: (pair[0].ended, not pair[0].counted, pair[1].server)):
        if attempt.outcome == "succeeded":
            found[attempt.host] = Record((attempt, build))
        elif attempt.counted:
            found[attempt.host].failures.append((attempt, build))
    return dict(found)
