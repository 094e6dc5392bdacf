"""Stores what a poll has learnt: first what is known, then what follows from it, and last that the poll is done."""

import math
from dataclasses import asdict, dataclass

import msgspec
from django.conf import settings
from django.utils import timezone

from apps.core import clocks
from apps.core.batches import batches
from apps.core.changes import writing
from apps.findings.actions import FINDINGS_AT_ONCE, store_changes
from apps.openstack import known_store, membership, reporting
from apps.openstack.claims import holding
from apps.openstack.cures.models import TestBoot
from apps.openstack.models import Cloud
from trimtab_agent.shared import looks
from trimtab_agent.watch.openstack.diagnosis import Diagnosis, diagnose
from trimtab_agent.watch.openstack.known import Gap, Known, progress

HOSTS_IN_A_WRITE = 50
TIDY_EVERY = 300  # seconds between the chores that touch every host
LONGEST_BACKLOG = 600  # seconds for which polls may run out of time before that is a finding
STALLED = "A poll has not ended after a minute. The cloud's APIs hang, or the worker died in the middle of it."


@dataclass
class Record:
    """What is known of a cloud, beside what the database has of it."""

    known: Known
    entries: known_store.Entries
    hosts: dict[str, membership.Values]
    is_recognised: bool = False  # at a new address
    is_another_cloud: bool = False  # than the one that the database has
    tidied: float = -math.inf

    @classmethod
    def load(cls, cloud: Cloud) -> "Record":
        entries = known_store.load(cloud)
        return cls(known_store.joined(entries), entries, membership.stored_values(cloud))

    def undo(self, gaps: list[Gap]) -> None:
        """Goes back to what was stored, for a poll that has nothing to add but why."""
        self.known, self.is_recognised, self.is_another_cloud = known_store.joined(self.entries), False, False
        self.known.gaps = gaps


def store(cloud: Cloud, record: Record, began: float) -> None:
    known, entries = record.known, known_store.split(record.known)
    with holding(cloud, has_moved=cloud.has_moved and not record.is_recognised):
        if record.is_another_cloud:
            reporting.end_all(cloud, f"The address of {cloud} now leads to another cloud.")
        known_store.store(cloud, entries, record.entries)
    record.entries, record.is_another_cloud = entries, False

    convicting = TestBoot.objects.convicting().filter(cloud=cloud)
    diagnosis = diagnose(known, test_boots=set(convicting.values_list("server_id", flat=True)))
    unseen = {gap.part for gap in known.gaps}
    is_behind = not unseen.isdisjoint({"hosts", "builds"})
    short_since, is_unobserved = _shortfall(cloud, known.gaps, began)
    _store_hosts(cloud, record, diagnosis, is_behind, began)
    membership.mark_unverified(cloud, is_unobserved and is_behind)
    for batch in batches(reporting.changes(cloud, known, diagnosis, is_unobserved), FINDINGS_AT_ONCE):
        with holding(cloud):
            store_changes(batch)

    is_reading_history = any(gap.part == "history" and gap.pending for gap in known.gaps)
    with holding(
        cloud,
        next_poll=began + settings.HEARTBEAT_SECONDS,
        progressed=None,
        polled_at=timezone.now(),
        judged=cloud.judged if is_behind or is_reading_history else began,
        coverage=diagnosis.coverage,
        gap=diagnosis.why,
        short_since=short_since,
        is_behind=is_behind,
        progress=msgspec.to_builtins(progress(known)),
        capacity={
            "in_service": asdict(diagnosis.capacity),
            "sidelined": asdict(diagnosis.sidelined),
            "failing": asdict(diagnosis.failing),
        },
    ):
        if "hosts" not in unseen and began - record.tidied >= TIDY_EVERY:
            membership.note_seen(cloud)
            record.tidied = began


def _shortfall(cloud: Cloud, gaps: list[Gap], began: float) -> tuple[float | None, bool]:
    """Since when polls have fallen short, and whether that is a finding by now. One lost request is none.

    Nor is what Nova has no record of, or the sweep of allocations while it is merely under way.
    """
    counted = [gap for gap in gaps if gap.part != "history" and not (gap.pending and gap.part == "allocations")]
    if not counted:
        return None, False
    since = began if cloud.short_since is None else cloud.short_since
    patience = LONGEST_BACKLOG if all(gap.pending for gap in counted) else settings.HEARTBEAT_SECONDS
    return since, clocks.uptime() - since >= patience or reporting.is_unobserved(cloud)


def _store_hosts(cloud: Cloud, record: Record, diagnosis: Diagnosis, is_behind: bool, began: float) -> None:
    stored = record.hosts
    listed = membership.values_by_name(record.known, diagnosis, stored, is_behind)
    unjoined = membership.unjoined(cloud, also_hostless=began - record.tidied >= TIDY_EVERY)
    changed = [name for name, values in listed.items() if stored.get(name) != values or name in unjoined]
    for names in batches(changed, HOSTS_IN_A_WRITE):
        with holding(cloud):
            membership.save(cloud, {name: listed[name] for name in names}, began)
    record.hosts = stored | listed
    if not any(gap.part in ("hosts", "cells") for gap in record.known.gaps):  # or a missing one may only be hidden
        for names in batches(sorted(stored.keys() - listed.keys()), HOSTS_IN_A_WRITE):
            with holding(cloud):
                membership.forget(cloud.hosts.filter(name__in=names), f"the cloud {cloud} no longer lists it")
        record.hosts = listed


@writing()
def note_stall(seen: Cloud) -> None:
    """A poll that never ends stores nothing, so the job says it."""
    stalled = Cloud.objects.filter(pk=seen.pk, progressed=seen.progressed)
    if stalled.update(progressed=None, coverage=looks.UNOBSERVED, gap=STALLED, is_behind=True):
        cloud = Cloud.objects.get(pk=seen.pk)
        membership.mark_unverified(cloud, True)
        reporting.report_unread(cloud)
