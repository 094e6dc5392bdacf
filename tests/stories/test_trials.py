"""Test builds tell a host that fails builds from a tenant's bad request."""

from importlib import import_module

import pytest

from apps.core import clocks
from apps.core.actor import SYSTEM
from apps.findings.models import Finding
from apps.hypervisors import canary_image, trials
from apps.hypervisors.images.actions import delete_image
from apps.hypervisors.models import Attempt, EvidenceRecord, Hypervisor, Image
from trimtab_agent.shared import guests

ERROR = "No such device."


def fails(when=lambda spec: True, error=ERROR):
    return lambda order: error if order.wish == guests.BUILD and when(order.spec) else ""


def unhealthy():
    return {each.name: each.state for each in Hypervisor.objects.exclude(state="healthy")}


def until_a_test_build(cloud, host):
    cloud.ask()
    while not trials.in_flight().exists():
        for each in cloud.hosts.values():
            each.report(each.carry_out())
        cloud.schedule()
        cloud.tend()
    return host.orders()[0]


@pytest.fixture
def host(cloud):
    """It is the emptiest, and so the first choice."""
    first = cloud.add("a", memory_mb=65536)
    cloud.add("b")
    return first


@pytest.mark.parametrize("images", ["one", "several", "several, of which most are corrupt", "the tenant's own"])
def test_one_tenants_one_build_gets_a_host_that_fails_builds_degraded(cloud, host, images):
    more = [cloud.image(f"more-{number}").sha256 for number in range(5 if "several" in images else 0)]
    if "corrupt" in images:
        cloud.hosts["b"].fails = fails(lambda spec: spec.image.sha256 in more, "Image is corrupt.")
    if images == "the tenant's own":
        Image.objects.all().delete()
        cloud.image("debian", tenant="t")
    host.fails = fails()

    assert str(cloud.launch(tenant="t").hypervisor) == "b"

    finding = Finding.objects.open().get()
    assert (finding.kind, finding.host, finding.cause.endswith(ERROR)) == ("hypervisor.degraded", "a", True)
    assert unhealthy() == {"a": "degraded"}
    assert [guest.name for guest in cloud.hosts["b"].guests.values()] == ["vm-1"]


@pytest.mark.parametrize("names", ["a", "ab"])
def test_where_every_host_fails_builds_their_own_canaries_are_the_controls(cloud, names):
    cloud.add(*names)
    for each in cloud.hosts.values():
        each.fails = fails()
    cloud.launch()

    assert unhealthy() == dict.fromkeys(names, "degraded")


@pytest.mark.parametrize("cause", ["user data", "size", "own image"])
def test_no_number_of_tenants_can_degrade_a_healthy_host(cloud, host, cause):
    host.fails = fails(lambda spec: spec.user_data or spec.vcpus == 2 or spec.image.size == 666)
    for number in range(4):
        tenant = f"t{number}"
        image = cloud.image(f"image-{number}", **({"tenant": tenant, "size": 666} if cause == "own image" else {}))
        request = {"user data": {"user_data": "#bad"}, "size": {"vcpus": 2}, "own image": {}}[cause]
        cloud.launch(tenant=tenant, image=image.name, **request)
        cloud.clock.advance(61)

    assert host.row.attempts.filter(outcome="failed").count() == 4
    assert (unhealthy(), host.row.samples.count(), Finding.objects.count(), host.guests) == ({}, 0, 0, {})


def test_one_published_image_that_fails_on_a_host_is_not_the_hosts_fault(cloud, host):
    bad = cloud.image("bad")
    host.fails = fails(lambda spec: spec.image.sha256 == bad.sha256 or spec.user_data)
    for number, request in enumerate([{"user_data": "#bad"}, {"image": "bad"}] * 2):
        cloud.launch(tenant=f"t{number}", **request)
        cloud.clock.advance(121)

    assert (unhealthy(), Finding.objects.count()) == ({}, 0)


def test_a_test_build_joins_the_network_that_the_failed_build_asked_for(cloud, host):
    for each in cloud.hosts.values():
        each.networks = ("lan",)
        each.report()
    host.fails = fails(lambda spec: spec.network == "lan")
    cloud.launch(network="lan")

    assert unhealthy() == {"a": "degraded"}

    host.networks = ()  # the operator's cure
    cloud.wait(310)
    assert unhealthy() == {}


def test_a_degraded_host_stays_so_without_tenants_builds_until_its_tests_pass(cloud, host):
    host.fails = fails()
    cloud.launch()
    for _ in range(8):
        cloud.wait(300)
    assert (Finding.objects.open().get().occurrences, host.row.penalty) == (1, 1)

    host.fails = lambda order: ""
    cloud.wait(300)
    assert (unhealthy(), Finding.objects.get().resolution, host.row.score, host.guests) == ({}, "", 0, {})


def test_clearing_a_host_that_still_fails_does_not_last(cloud, host, api):
    host.fails = fails()
    cloud.launch()
    api.post("/api/v1/hypervisors/a/clear/")
    cloud.tend()
    assert (host.row.penalty, Finding.objects.get().ended_deliberately) == (0, True)

    cloud.settle()
    assert unhealthy() == {"a": "degraded"}


def test_a_tenants_error_on_a_degraded_host_is_not_quoted_as_the_hosts(cloud, host, api):
    host.fails = fails()
    cloud.launch()
    bad = cloud.image("bad", tenant="t")
    host.fails = fails(lambda spec: spec.image.sha256 == bad.sha256, "Image is corrupt.")
    cloud.launch(tenant="t", image="bad", memory_mb=32768)
    assert Attempt.objects.filter(hypervisor=host.row, reason="Image is corrupt.").exists()

    shown = api.get("/api/v1/findings/").text + api.get("/api/v1/hypervisors/a/evidence/").text + host.row.reason
    assert (ERROR in shown, "corrupt" in shown) == (True, False)


def test_an_image_is_not_quarantined_for_failing_on_a_degraded_host(cloud):
    cloud.add("a").fails = fails()
    cloud.image("own", tenant="t")
    for _ in range(6):
        cloud.launch(tenant="t", image="own")

    assert [finding.kind for finding in Finding.objects.all()] == ["hypervisor.degraded"]


def test_a_test_build_that_hangs_fails_and_is_discarded(cloud, host):
    host.fails = fails()
    order = until_a_test_build(cloud, host)
    cloud.clock.advance(301)
    host.report()
    cloud.tend()

    assert Attempt.objects.get(pk=order.guest).outcome == "failed"
    assert [each.wish for each in host.orders() if each.guest == order.guest] == [guests.DISCARD]


@pytest.mark.parametrize("excuse", ["the server was away", "no room", "its image was deleted"])
def test_a_test_build_with_an_excuse_counts_for_nothing(cloud, host, excuse):
    spare = cloud.image("spare")
    host.fails = fails()
    order = until_a_test_build(cloud, host)
    assert order.spec.image.sha256 == spare.sha256 != canary_image.IMAGE.sha256
    if excuse == "the server was away":
        clocks.note_break()
    elif excuse == "its image was deleted":
        delete_image(spare, actor=SYSTEM)
    host.report([guests.Result(order.guest, order.step, ERROR, no_room=excuse == "no room")])
    host.fails = lambda order: ""
    cloud.settle()

    assert (Attempt.objects.get(pk=order.guest).outcome, host.row.samples.count()) == ("cancelled", 0)


def test_a_host_that_release_1_degraded_gets_test_builds(cloud, host, api):
    points = [{"at": 0, "weight": 1, "reason": ERROR, "tenant": name, "image": name} for name in "tuv"]
    EvidenceRecord.objects.filter(subject="a").update(data={"points": points})
    api.post("/api/v1/hypervisors/a/probe/")
    cloud.settle()
    assert unhealthy() == {"a": "degraded"}

    cloud.wait(310)
    assert host.row.score == 0


@pytest.mark.parametrize(
    ("tenants", "images", "score"), [("tttt", "ijkl", 1.5), ("tuvw", "iiii", 1.5), ("tuv", "ijk", 3.5)]
)
def test_the_upgrade_keeps_a_hosts_score(tenants, images, score):
    points = [{"at": 0, "weight": 1, "tenant": t, "image": i} for t, i in zip(tenants, images, strict=True)]
    points.append({"at": 0, "weight": 0.5, "tenant": None, "image": None})

    import_module("apps.hypervisors.migrations.0002_listening_time").as_plain_sum(points, 1800)

    assert sum(point["weight"] for point in points) == score
