"""Canaries: when to send one, and what its result proves. Only a canary can convict a host."""

from collections.abc import Collection

from apps.hypervisors.scheduler.evidence import outage
from apps.hypervisors.scheduler.evidence.points import add_point, limit_score
from apps.hypervisors.scheduler.evidence.records import Changes, Draft, Evidence, HostRecord, Point, Stage
from apps.hypervisors.scheduler.evidence.upkeep import enter, finish, note, probe_by
from apps.hypervisors.scheduler.settings import Settings


def start_canaries(
    evidence: Evidence, in_service: Collection[str], now: float, settings: Settings
) -> tuple[list[str], Changes]:
    """Call every second. Returns the hosts to send a canary to, each with `now` as its `started`."""
    draft = Draft(evidence)
    for name, record in evidence.hosts.items():
        if record.canary_started is not None and now >= record.canary_started + settings.canary_timeout:
            _time_out(draft, name, record.canary_started, name in in_service, now, settings)
    outage.declare_if_due(draft, in_service, now, settings)

    records = {name: record for name, record in draft.all_hosts().items() if name in in_service}
    due = [name for name, record in sorted(records.items()) if _is_due(record, now)]
    controls = []
    if draft.fleet.outage_since is None and all(each.stage != Stage.AWAITING_CONTROL for each in records.values()):
        draft.fleet.next_control = None
    elif draft.fleet.next_control is None or now >= draft.fleet.next_control:
        controls = _choose_control(draft, records, set(in_service) - set(due))
        draft.fleet.next_control = now + settings.control_interval
    for name in due + controls:
        record = draft.host(name)
        record.canary_started, record.last_canary, record.next_probe = now, now, None
        record.canary_is_control = name in controls
    return due + controls, finish(draft, now, settings)


def canary_ended(
    evidence: Evidence, host: str, started: float, now: float, settings: Settings, *, passed: bool, reason: str = ""
) -> Changes:
    """A result that is repeated, or comes after its timeout, changes nothing."""
    draft = Draft(evidence)
    if host in evidence.hosts and evidence.hosts[host].canary_started == started:
        if passed:
            _passed(draft, host, started, now, settings)
        else:
            _failed(draft, host, started, reason, now, settings)
    return finish(draft, now, settings)


def call_off(evidence: Evidence, host: str, started: float, now: float) -> Changes:
    """For a canary whose result would prove nothing. Another is sent."""
    draft = Draft(evidence)
    if host in evidence.hosts and evidence.hosts[host].canary_started == started:
        record = draft.host(host)
        record.canary_started, record.next_probe = None, now
    return draft.changes()


def _is_due(record: HostRecord, now: float) -> bool:
    return record.canary_started is None and record.next_probe is not None and now >= record.next_probe


def _choose_control(draft: Draft, records: dict[str, HostRecord], hosts: set[str]) -> list[str]:
    """Takes turns among the hosts least in doubt. When all are suspects, they are one another's controls."""
    by_doubt: dict[tuple[bool, bool, bool], list[str]] = {}
    for name in sorted(hosts):
        record = records.get(name) or HostRecord()
        if record.canary_started is None and record.stage != Stage.BROKEN:
            suspect = record.stage != Stage.CLEAR
            by_doubt.setdefault((suspect, name in draft.fleet.failing, suspect or record.probation), []).append(name)
    if not by_doubt:
        return []
    choices = by_doubt[min(by_doubt)]
    if draft.fleet.last_good is not None and draft.fleet.last_good in by_doubt.get((False, False, False), ()):
        return [draft.fleet.last_good]
    draft.fleet.controls_sent += 1
    # Neighbours in name tend to share a rack and its faults, so stride across the fleet by the golden ratio.
    return [choices[int(draft.fleet.controls_sent * 0.618034 % 1 * len(choices))]]


def _time_out(draft: Draft, host: str, started: float, in_service: bool, now: float, settings: Settings) -> None:
    if in_service:
        _failed(draft, host, started, f"no result in {settings.canary_timeout:g} s", now, settings)
    else:  # silence or maintenance explains it, so ask again when the host is back
        record = draft.host(host)
        record.canary_started, record.next_probe = None, now


def _passed(draft: Draft, host: str, started: float, now: float, settings: Settings) -> None:
    record = draft.host(host)
    record.canary_started = None
    if record.stage == Stage.BROKEN:
        _count_towards_readmission(record, now, settings)
    elif record.stage != Stage.CLEAR and started < record.stage_since:
        probe_by(record, now)  # it was sent before the failure in question
    elif record.stage != Stage.CLEAR:
        if record.accuser is not None:
            record.excused = (*record.excused, (record.accuser, now + settings.excuse_time))
        note(record, now, "A canary passed, which lifts the hold")
        enter(record, Stage.CLEAR, now)

    outage.count_success(draft, host, started, now, settings)
    for name, other in draft.all_hosts().items():
        if other.stage == Stage.AWAITING_CONTROL and name != host and started >= other.stage_since:
            suspect = draft.host(name)
            add_point(suspect, Point(now, settings.canary_point, f"A canary failed here and passed on {host}"))
            note(suspect, now, f"A control canary passed on {host}")
            enter(suspect, Stage.CONFIRMING, now, next_probe=now)


def _count_towards_readmission(record: HostRecord, now: float, settings: Settings) -> None:
    record.probes_passed += 1
    record.next_probe = now
    if record.probes_passed < settings.readmit_passes:
        return
    note(record, now, f"Readmitted after {record.probes_passed} canaries passed in a row")
    enter(record, Stage.CLEAR, now)
    record.probation, record.marks = True, ()
    limit_score(record, settings.readmit_score, now, settings)


def _failed(draft: Draft, host: str, started: float, reason: str, now: float, settings: Settings) -> None:
    record = draft.host(host)
    record.canary_started = None
    if record.stage == Stage.BROKEN:
        record.probes_passed = 0
        record.probes_failed += 1
        pause = min(settings.probe_step * (record.probes_failed + 1), settings.probe_interval_max)
        record.next_probe = max(now, started + pause)  # from its start, or a hang would delay readmission
        # Only the latest probe is kept, so that the notes of the conviction stay.
        record.notes = tuple(each for each in record.notes if each.at <= record.stage_since)
        note(record, now, "A probe failed", reason)
    elif record.stage == Stage.CONFIRMING and started < record.stage_since:
        probe_by(record, now)  # it was sent before the control passed
    elif record.stage == Stage.CONFIRMING:
        note(record, now, "Broken, because its canary failed again", reason)
        enter(record, Stage.BROKEN, now, next_probe=now + min(settings.probe_step, settings.probe_interval_max))
    else:
        note(record, now, "A canary failed", reason)
        outage.count_canary_failure(draft, host, started, record.canary_is_control)
        if record.stage != Stage.AWAITING_CONTROL:
            enter(record, Stage.AWAITING_CONTROL, now)
            if draft.fleet.outage_since is None:
                draft.fleet.next_control = now
