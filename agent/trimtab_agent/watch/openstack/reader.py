"""One poll of a cloud. A part that cannot be read leaves a gap, and what was known of it stays as it was."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta

from msgspec.structs import replace

from trimtab_agent.watch.openstack import allocations, builds, hosts
from trimtab_agent.watch.openstack.client import Client, Spent, Unreadable, ignored_filter, segment
from trimtab_agent.watch.openstack.diagnosis import diagnose
from trimtab_agent.watch.openstack.known import Gap, Known, Part, Server, progress

_UNSEEN: dict[Part, str] = {
    "hosts": "Nothing could be checked: not the hosts, their builds, stuck servers or allocations.",
    "capacity": "The hypervisors' sizes and providers were not read.",
    "servers": "Stuck servers were not looked for.",
    "builds": "Not all builds were read, so Nova may shun more hosts or fewer.",
    "allocations": "Not all allocations were compared.",
}


@dataclass(frozen=True)
class Limits:
    calls: int = 500
    seconds: float = 20  # no call begins after this; one that hangs adds the session's timeout
    providers_swept: int = 25  # in each poll, once all have been swept
    stuck_after: timedelta = timedelta(minutes=15)
    settle: timedelta = timedelta(seconds=5)  # how long a mismatch of allocations must last


def poll(client: Client, known: Known, limits: Limits = Limits()) -> None:
    """Brings `known` up to date as far as the limits allow. The next poll goes on from there."""
    gaps: list[Gap] = []

    def read(part: Part, step: Callable[[], list[Gap] | None]) -> bool:
        try:
            gaps.extend(step() or ())
        except Unreadable as error:
            gaps.append(Gap(part, f"{error} {_UNSEEN[part]}"))
        except Spent:
            gaps.append(Gap(part, f"The time or the calls allowed ran out. {_UNSEEN[part]}", pending=True))
        else:
            return True
        return False

    before = client.calls
    with client.budget(limits.calls, limits.seconds):
        if read("hosts", lambda: hosts.read_services(client, known)):
            known.now = client.now
            recent_enough = known.microversion != hosts.TOO_OLD
            if recent_enough:
                read("capacity", lambda: hosts.read_nodes(client, known))
            read("servers", lambda: _read_stuck(client, known, limits.stuck_after))
            if recent_enough:
                with client.half_the_budget():
                    read("allocations", lambda: allocations.sweep(client, known, limits.providers_swept, limits.settle))
                read("builds", lambda: builds.read(client, known))
    known.gaps, known.calls = gaps, client.calls - before


def read_through(client: Client, known: Known, seconds: float, stuck_after: timedelta) -> Iterator[None]:
    """Polls until nothing is pending or the time is up, and yields between two polls."""
    deadline = time.monotonic() + seconds
    while True:
        left = deadline - time.monotonic()
        limits = Limits(calls=2000, seconds=min(left, 10), providers_swept=0, stuck_after=stuck_after)
        poll(client, known, limits)
        if not any(gap.pending for gap in diagnose(known).gaps):
            return
        if progress(known).done:
            time.sleep(1)  # only time can settle the rest
        if deadline - time.monotonic() < 1:
            return
        yield


def _read_stuck(client: Client, known: Known, stuck_after: timedelta) -> None:
    building = list(client.servers({"status": "BUILD"}))
    known.building |= {server.id: known.now for server in building}
    stuck = {each.id: each for each in building if each.task != "deleting" and known.now - each.created > stuck_after}
    hosts_found = {server.id: server.host for server in known.stuck}
    for server in client.servers({"task_state": "deleting"}):
        if server.task != "deleting":
            raise ignored_filter()
        if server.id in hosts_found or known.now - server.updated > stuck_after:  # asking for a delete cures nothing
            stuck[server.id] = server
    known.stuck = [
        replace(each, host=each.host or hosts_found[key]) for key, each in stuck.items() if key in hosts_found
    ]
    for server in (each for key, each in stuck.items() if key not in hosts_found):
        known.stuck.append(replace(server, host=server.host or _allotted_host(client, known, server)))


def _allotted_host(client: Client, known: Known, server: Server) -> str:
    """A server that was sent to a dead host has none. Only its allocation says where it went."""
    try:
        held, _ = client.allocations(f"/allocations/{segment(server.id)}")
    except Unreadable:
        return ""  # the sweep says what is wrong with Placement
    found = (each.host for each in known.hypervisors.values() if any(n.id in held.allocations for n in each.nodes))
    return next(found, "")
