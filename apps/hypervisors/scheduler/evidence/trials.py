"""Test builds: what Trimtab builds itself on a host whose canaries pass, after a tenant's build has failed there.

A tenant chooses its image, size and user data, so its failure only opens a trial. A test build takes none of them,
and its failure counts once a control has passed.
"""

from collections.abc import Collection
from enum import StrEnum

from msgspec.structs import replace

from apps.hypervisors.scheduler.evidence.points import add_point, forgive, limit_score, score
from apps.hypervisors.scheduler.evidence.records import (
    OWN_IMAGE,
    REMEMBERED,
    Changes,
    Draft,
    Evidence,
    HostRecord,
    Point,
    Stage,
    TestBuild,
    Trial,
)
from apps.hypervisors.scheduler.evidence.upkeep import LONGEST_REASON, finish, note, probe_by
from apps.hypervisors.scheduler.settings import Settings
from apps.hypervisors.scheduler.snapshot import Snapshot

_MOST_SET_ASIDE = 3  # images that prove nothing, before a trial falls back on its last resort


class Result(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNFIT = "unfit"  # the host has no room for that image, or it was deleted
    VOID = "void"  # the server was away, or the host could not be seen


def due(evidence: Evidence, in_service: Collection[str], now: float) -> list[str]:
    """The hosts whose trial needs its next test build. While canaries are deciding, a trial waits."""
    if evidence.fleet.outage_since is not None:
        return []
    return sorted(
        name
        for name, record in evidence.hosts.items()
        if (trial := record.trial)
        and record.stage == Stage.CLEAR
        and name in in_service
        and now >= trial.due
        and (trial.running is None or trial.running.host not in in_service)
    )


def start_tests(
    evidence: Evidence, snapshot: Snapshot, published: Collection[str], now: float
) -> tuple[list[TestBuild], Changes]:
    """Call every second, with the records of the published images loaded."""
    draft, tests = Draft(evidence), []
    for name in due(evidence, snapshot.in_service, now):
        record = draft.host(name)
        assert record.trial is not None
        if record.trial.link and record.trial.link not in _links(snapshot, name):  # no build can ask for it there now
            record.trial = replace(record.trial, link=None, unconfirmed=None)
        test = _next_test(evidence, snapshot, name, record.trial, published, now)
        unconfirmed = record.trial.unconfirmed if test.is_control else None
        record.trial = replace(record.trial, running=test, unconfirmed=unconfirmed)
        tests.append(test)
    return tests, draft.changes()


def end_test(
    evidence: Evidence, test: TestBuild, result: Result, now: float, settings: Settings, reason: str = ""
) -> Changes:
    """Call with the record of its image loaded. A result that the trial no longer waits for changes nothing."""
    draft = Draft(evidence)
    record = draft.host(test.suspect)
    if record.trial is None or record.trial.running != test:
        return Changes()
    trial = record.trial = replace(record.trial, running=None)
    if result == Result.PASSED:
        draft.booted(test.image, test.host)
        (_confirm if test.is_control else _count_pass)(record, trial, test, now, settings)
    elif result == Result.FAILED and not test.is_control:
        record.trial = replace(trial, unconfirmed=(test, reason[:LONGEST_REASON]))
    elif result != Result.VOID:
        _set_aside(record, trial, test, now, settings)
    return finish(draft, now, settings)


def _next_test(
    evidence: Evidence, snapshot: Snapshot, suspect: str, trial: Trial, published: Collection[str], now: float
) -> TestBuild:
    others = [
        name
        for name in snapshot.in_service
        if name != suspect
        and evidence.stage(name) != Stage.BROKEN
        and (trial.link is None or trial.link in _links(snapshot, name))
    ]
    if trial.unconfirmed:
        failed = replace(trial.unconfirmed[0], started=now, is_control=True)
        if failed.is_last_resort:
            return failed
        if others and failed.image in (*published, OWN_IMAGE):
            return replace(failed, host=min(others, key=lambda name: _doubt(evidence, name, failed.image)))
    usable = [image for image in published or [OWN_IMAGE] if image not in trial.set_aside]
    if not others or not usable or len(trial.set_aside) >= _MOST_SET_ASIDE:
        return TestBuild(suspect, suspect, OWN_IMAGE, None, now, is_last_resort=True)
    # The host gets its best chance, since a fault of one image on it is not the host's.
    image = min(usable, key=lambda image: (trial.failed.count(image), *_doubt(evidence, suspect, image), image))
    return TestBuild(suspect, suspect, image, trial.link, now)


def _links(snapshot: Snapshot, host: str) -> Collection[str]:
    return snapshot.hosts[snapshot.rows[host]].links


def _doubt(evidence: Evidence, host: str, image: str) -> tuple[bool, bool, bool, str]:
    """How unlikely this image is to boot on this host."""
    record = evidence.hosts.get(host) or HostRecord()
    marked = any(mark.image == image for mark in record.marks)
    return host not in evidence.booted_on(image), marked, bool(record.points or record.trial), host


def _count_pass(record: HostRecord, trial: Trial, _: TestBuild, now: float, settings: Settings) -> None:
    forgive(record, settings.success_credit, now, settings)
    record.trial = replace(trial, passes=trial.passes + 1)
    if record.trial.passes >= settings.trial_passes and not score(record, now, settings):
        note(record, now, f"{record.trial.passes} test builds passed in a row")
        record.trial, record.last_trial = None, now


def _confirm(record: HostRecord, trial: Trial, control: TestBuild, now: float, settings: Settings) -> None:
    assert trial.unconfirmed is not None
    contrast = "a canary passed" if control.is_last_resort else "the same build passed on another host"
    reason = f"A test build failed here, and {contrast}: {trial.unconfirmed[1]}"
    add_point(record, Point(now, 1.0, reason, image=control.image))
    record.trial = replace(trial, passes=0, failed=(*trial.failed, control.image), unconfirmed=None)
    most = max(settings.full_penalty_score, settings.degraded_score + 1)
    if score(record, now, settings) >= most or len(record.trial.failed) == REMEMBERED:
        limit_score(record, most, now, settings)  # so that a day of failures takes no longer to clear than a minute
        record.trial = Trial(now + settings.degraded_probe_interval, trial.link)


def _set_aside(record: HostRecord, trial: Trial, test: TestBuild, now: float, settings: Settings) -> None:
    if test.is_last_resort:  # so this is a matter for canaries
        record.trial = Trial(now + settings.degraded_probe_interval, trial.link)
        probe_by(record, now)
    else:
        record.trial = replace(trial, set_aside=(*trial.set_aside, test.image), unconfirmed=None)
