"""Sends the test builds that the evidence policy asks for, and tells it how they ended."""

import msgspec
from django.db.models import QuerySet
from django.utils import timezone

from apps.core import clocks
from apps.core.changes import snapshot, writing
from apps.hypervisors import evidence_store, orders
from apps.hypervisors.fleet import FleetView
from apps.hypervisors.models import Attempt, Image, SchedulerSettings
from apps.hypervisors.scheduler.evidence import trials
from apps.hypervisors.scheduler.evidence.records import OWN_IMAGE, Changes, TestBuild
from apps.hypervisors.scheduler.evidence.trials import Result
from trimtab_agent.shared import guests

_OUTCOMES = {Result.PASSED: Attempt.Outcome.BUILT, Result.FAILED: Attempt.Outcome.FAILED}


def send_test_builds(fleet: FleetView) -> None:
    with snapshot():
        _, changes, _ = _plan(fleet, clocks.listened())
    if changes != Changes():
        _send(fleet)


def _plan(fleet: FleetView, now: float) -> tuple[list[TestBuild], Changes, dict[str, Image]]:
    if not trials.due(fleet.refresh().evidence(), fleet.snapshot.in_service, now):
        return [], Changes(), {}
    published = {image.evidence_key: image for image in Image.objects.filter(tenant=None, state=Image.State.READY)}
    evidence = evidence_store.load_images(published, fleet.records)
    return *trials.start_tests(evidence, fleet.snapshot, published, now), published


@writing()
def _send(fleet: FleetView) -> None:
    now = clocks.listened()
    tests, changes, published = _plan(fleet, now)
    evidence_store.store(changes)
    for test in tests:
        attempt = Attempt.objects.create(
            hypervisor_id=fleet.keys[test.host],
            started=now,
            started_at=timezone.now(),
            test_spec=msgspec.to_builtins(test),
            test_image=published.get(test.image),
        )
        orders.give(attempt.hypervisor_id, attempt.pk, guests.CANARY if test.is_canary else guests.BUILD)


def in_flight() -> QuerySet[Attempt]:
    return Attempt.objects.filter(outcome=Attempt.Outcome.BUILDING, test_spec__isnull=False)


def end_test_build(attempt: Attempt, error: str, *, no_room: bool = False) -> None:
    """Within `writing`. Whatever it left on its host is discarded."""
    test = msgspec.convert(attempt.test_spec, TestBuild)
    result = _result(attempt, test, error, no_room)
    attempt.end(_OUTCOMES.get(result, Attempt.Outcome.CANCELLED), error)
    orders.give(attempt.hypervisor_id, attempt.pk, guests.DISCARD)
    evidence = evidence_store.load_images([test.image], evidence_store.host_records([test.suspect]))
    now, settings = clocks.listened(), SchedulerSettings.current()
    evidence_store.store(trials.end_test(evidence, test, result, now, settings, error))


def _result(attempt: Attempt, test: TestBuild, error: str, no_room: bool) -> Result:
    if no_room or (attempt.test_image is None and test.image != OWN_IMAGE):
        return Result.UNFIT
    if not error:
        return Result.PASSED
    return Result.VOID if attempt.spans_a_break() or not attempt.hypervisor.is_visible else Result.FAILED
