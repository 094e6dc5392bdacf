"""When canaries fail everywhere, the fault is in something shared and no host is to blame."""

from collections.abc import Collection

from apps.hypervisors.scheduler.evidence.records import REMEMBERED, Draft, Stage
from apps.hypervisors.scheduler.evidence.upkeep import enter
from apps.hypervisors.scheduler.settings import Settings


def count_canary_failure(draft: Draft, host: str, started: float, is_control: bool) -> None:
    fleet = draft.fleet
    if fleet.failing and not is_control:  # suspects failing together may just be several broken hosts
        return
    fleet.failing = (*fleet.failing, host)[-REMEMBERED:]
    if fleet.failing_since is None:
        fleet.failing_since = started


def declare_if_due(draft: Draft, in_service: Collection[str], now: float, settings: Settings) -> None:
    fleet = draft.fleet
    if fleet.outage_since is not None or len(fleet.failing) < 2:  # one failure is no outage, even in a fleet of one
        return
    broken = sum(record.stage == Stage.BROKEN and name in in_service for name, record in draft.all_hosts().items())
    if len(set(fleet.failing)) >= min(settings.outage_hosts, len(in_service) - broken):
        fleet.outage_since = now


def count_success(draft: Draft, host: str, started: float, now: float, settings: Settings) -> None:
    fleet = draft.fleet
    if fleet.failing_since is None or started < fleet.failing_since:  # it began before the trouble did
        return
    if fleet.outage_since is not None:
        # The first builds to fail came before the canaries that they set off.
        began = fleet.failing_since - settings.excused_canary_interval
        fleet.last_outage = (began, now)
        _retest_hosts(draft, began, now)
    fleet.failing, fleet.failing_since, fleet.outage_since = (), None, None
    fleet.last_good = host


def _retest_hosts(draft: Draft, began: float, now: float) -> None:
    """Several broken hosts can pass for an outage, so the suspects start afresh but are not let off."""
    for name, seen in draft.all_hosts().items():
        if seen.stage != Stage.BROKEN:
            record = draft.host(name)
            if record.stage != Stage.CLEAR:
                enter(record, Stage.TESTING, now, next_probe=now)
            record.marks = tuple(mark for mark in record.marks if mark.since < began)
            # Were some hosts capped and others not, the whole queue would land on the others.
            record.probation = False
            record.canary_started = None  # its result would be about the outage
