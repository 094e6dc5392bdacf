"""The rules that keep a request off a host."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from apps.hypervisors.scheduler.decision import Rule
from apps.hypervisors.scheduler.inputs import Group, GroupRule, Request
from apps.hypervisors.scheduler.snapshot import Mask, Numbers, Snapshot

_RESOURCE_RULES = (Rule.VCPUS, Rule.MEMORY, Rule.DISK)
_NAMES_SHOWN = 3


class Check(NamedTuple):
    """One rule, applied to every host."""

    rule: Rule
    needed: int | str
    failing: Mask
    available: Callable[[int], int | str]  # by row; only asked of the hosts that are shown
    room: Numbers | None = None


def run_filters(snapshot: Snapshot, request: Request, need: Numbers, free: Numbers) -> Iterator[Check]:
    """Lasting reasons come before passing ones, so that a host is counted under the one most worth knowing."""
    if len(snapshot.in_service) < len(snapshot.hosts):
        yield Check(Rule.LIVENESS, "alive", snapshot.silent, lambda _: "silent")
        yield Check(Rule.MAINTENANCE, "in service", snapshot.maintenance, lambda _: "in maintenance")
    if request.environment is not None:
        elsewhere = ~snapshot.in_environment(request.environment)
        yield Check(Rule.ENVIRONMENT, request.environment, elsewhere, lambda row: snapshot.hosts[row].environment)
    for key, value in request.labels.items():
        yield _label(snapshot, key, value)
    if request.link is not None:
        yield _link(snapshot, request.link)
    for group in request.groups:
        if group.hosts:
            yield _group(snapshot, group)
    if request.advice.ejected:  # before capacity, or its room would be quoted as room that a request can have
        yield Check(Rule.EJECTED, "not ejected", snapshot.named(request.advice.ejected), lambda _: "broken")
    # Overcommit shares a host among guests. No one guest can have more than there is.
    for_one = np.minimum(free, snapshot.capacity)
    short = for_one < need
    if np.count_nonzero(short):
        cpus = snapshot.capacity[0]
        yield _capacity(Rule.WIDTH, request.size.vcpus, cpus < request.size.vcpus, cpus)
        for rule, needed, failing, room in zip(_RESOURCE_RULES, need[:, 0], short, for_one, strict=True):
            yield _capacity(rule, int(needed), failing, room)
    if request.tried:
        yield Check(Rule.TRIED, "not yet tried", snapshot.named(request.tried), lambda _: "failed this request")


def _label(snapshot: Snapshot, key: str, value: str) -> Check:
    def available(row: int) -> str:
        labels = snapshot.hosts[row].labels
        return f"{key}={labels[key]}" if key in labels else f"no label {key}"

    return Check(Rule.LABELS, f"{key}={value}", ~snapshot.labelled(key, value), available)


def _link(snapshot: Snapshot, link: str) -> Check:
    def available(row: int) -> str:
        return ", ".join(sorted(snapshot.hosts[row].links)[:_NAMES_SHOWN]) or "none"

    return Check(Rule.NETWORK, link, ~snapshot.linked_to(link), available)


def _group(snapshot: Snapshot, group: Group) -> Check:
    members = snapshot.named(group.hosts)
    if group.rule == GroupRule.ANTI_AFFINITY:
        return Check(Rule.ANTI_AFFINITY, f"no member of {group.name}", members, lambda _: "has a member")
    where = ", ".join(sorted(group.hosts)[:_NAMES_SHOWN])
    return Check(Rule.AFFINITY, f"with {group.name}, on {where}", ~members, lambda _: "has no member")


def _capacity(rule: Rule, needed: int, failing: Mask, room: Numbers) -> Check:
    return Check(rule, needed, failing, lambda row: int(room[row]), room)
