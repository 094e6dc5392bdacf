import msgspec
import pytest

from apps.hypervisors.scheduler.dispatch import Build, Refuse, Wait
from apps.hypervisors.scheduler.evidence import builds, operator
from apps.hypervisors.scheduler.inputs import Failure, Resources


def test_a_mark_binds_one_tenant_then_all_and_leaves_other_images_alone(fleet):
    fleet.fail("a", fleet.job("t"))
    assert (fleet.advice(fleet.job("t")).marked, fleet.advice(fleet.job("v")).marked) == ({"a"}, set())

    fleet.fail("a", fleet.job("u"))
    assert (fleet.advice(fleet.job("v")).marked, fleet.advice(fleet.job("t", "j")).marked) == ({"a"}, set())

    fleet.boot("a")
    assert fleet.advice().marked == set()


def test_a_mark_lasts_longer_each_time_up_to_an_hour(fleet):
    minutes = []
    for _ in range(5):
        fleet.fail("a")
        (mark,) = fleet.health("a").marks
        minutes.append((mark.until - fleet.now) / 60)
        fleet.now = mark.until
        assert fleet.advice().marked == set()

    assert minutes == [2, 8, 32, 60, 60]


def hang(fleet, images):
    """Each stalls on a, whose canary passes. The other hosts are a little fuller, and have one build in flight."""
    for host in fleet.snapshot.hosts:
        building, used = (len(images), Resources()) if host.name == "a" else (1, Resources(memory_mb=64))
        fleet.snapshot.put(msgspec.structs.replace(host, building=building, used=used))
    for number, image in enumerate(images):
        job = fleet.job(image=image)
        fleet.store(builds.build_stalled(fleet.evidence, job, "a", float(number), fleet.now, fleet.settings))
    fleet.run(1)


@pytest.mark.parametrize(("images", "host"), [("iii", "a"), ("ij", "b")])
def test_stalled_builds_of_one_image_count_as_one_build_in_flight(fleet, images, host):
    hang(fleet, images)

    assert fleet.step(fleet.job(image="other")).host == host


def test_stalled_builds_count_in_full_against_their_own_image(fleet):
    hang(fleet, "ii")

    assert fleet.advice(fleet.job("other tenant", "i")).repeat_stalls == {}


def test_a_stall_is_forgotten_when_its_build_ends_or_would_have_timed_out(fleet):
    hang(fleet, "iiiii")
    job, other = fleet.job(), fleet.job(image="other")

    fleet.store(builds.build_succeeded(fleet.evidence, job, "a", 0, fleet.now, fleet.settings))
    for failure in Failure("a", 1, fleet.now), Failure("a", 2, fleet.now, blameless=True):
        fleet.store(builds.build_failed(fleet.evidence, job, failure, fleet.now, fleet.settings))
    assert fleet.advice(other).repeat_stalls == {"a": 1}

    fleet.now += 240
    assert fleet.advice(other).repeat_stalls == {}


def test_a_refusal_for_capacity_is_retried_elsewhere_and_blames_nobody(fleet):
    job = fleet.fail("a", blameless=True)
    assert fleet.step(job).host == "b"

    fleet.boot("b", job)
    assert fleet.evidence.hosts == {}


def test_an_image_that_never_boots_is_quarantined_for_its_owner_alone_and_for_a_while(fleet):
    job = fleet.job(published=False)
    for host in "abcd":
        fleet.fail(host, job)
    fleet.run(1)
    assert isinstance(fleet.step(job), Build)

    fleet.fail("a", job)

    assert fleet.step(job).retry_at == 1600
    assert isinstance(fleet.step(fleet.job("u", published=False)), Build)
    assert isinstance(fleet.step(fleet.job(image="j", published=False)), Build)
    fleet.now = 1600
    assert isinstance(fleet.step(job), Build)


def test_failures_on_a_host_that_proves_broken_do_not_count_against_the_image(fleet):
    job = fleet.job(published=False)
    for _ in range(5):
        fleet.fail("a", job)
    assert isinstance(fleet.step(job), Refuse)

    fleet.convict("a")
    assert isinstance(fleet.step(job), Build)


def test_a_stream_of_fresh_bad_images_is_throttled_until_an_operator_clears_it(fleet):
    for image in "ijklmn":
        job = fleet.job(image=image, published=False)
        fleet.store(builds.build_started(fleet.evidence, job, fleet.now))
        fleet.fail("a", job)
    fresh = fleet.job(image="o", published=False)
    assert fleet.step(fresh).retry_at == fleet.now + 60
    assert isinstance(fleet.step(), Build)

    fleet.store(operator.clear_tenant("t"))
    assert isinstance(fleet.step(fresh), Build)


def test_the_last_attempt_waits_and_then_goes_where_the_image_has_booted(fleet):
    fleet.boot("d")
    job = fleet.fail("b", fleet.fail("a"))
    fleet.run(19)
    assert fleet.step(job) == Wait("Pausing before the last attempt.")
    fleet.run(1)
    assert fleet.step(job).host == "d"

    job = fleet.fail("d", job)
    fleet.run(1)
    assert fleet.step(job) == Refuse("Every attempt failed, the last on d.")


def test_a_lone_host_gets_a_second_try_with_a_known_image_only(make_fleet):
    fleet = make_fleet("a")
    known, unknown = fleet.fail("a"), fleet.fail("a", fleet.job(image="j", published=False))
    assert isinstance(fleet.step(known), Wait)

    fleet.run(1)

    assert fleet.step(known).host == "a"
    assert [each.rule for each in fleet.step(unknown).decision.rejected] == ["tried"]
