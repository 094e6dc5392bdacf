"""From a request to a running guest, and what is left when that fails."""

import pytest

from apps.agents.actions import retire_host, save_host
from apps.agents.enrolment import close_session
from apps.agents.models import Agent
from apps.core.actor import SYSTEM
from apps.core.changes import touch, writing
from apps.hypervisors.actions import hypervisors as operate
from apps.hypervisors.actions.instances import delete_instance
from apps.hypervisors.fleet import FleetView
from apps.hypervisors.models import Attempt, Instance, Order
from tests.support.rows import say_hello
from trimtab_agent.shared import guests


def builds_fail(order):
    return "Cannot write to the pool." if order.wish == guests.BUILD else ""


def fall_silent(host, liveness="silent"):
    host.hangs = liveness != "alive"
    with writing():
        Agent.objects.filter(pk=host.agent.pk).update(liveness=liveness)
        touch(host.agent.host.topic)


def state_of(instance):
    instance.refresh_from_db()
    return instance.state, str(instance.hypervisor or "")


def claims():
    return sorted(Attempt.objects.claiming().values_list("hypervisor__host__name", flat=True))


def test_a_guest_is_told_to_run_only_once_its_attempt_has_won(cloud):
    host, instance = cloud.add("a"), cloud.ask(user_data="#cloud-config\npassword: hunter2")
    cloud.schedule()
    (build,) = host.orders()
    assert (build.wish, build.spec.user_data, state_of(instance)) == ("build", instance.user_data, ("building", "a"))

    host.report(host.carry_out())
    assert ([order.wish for order in host.orders()], state_of(instance)) == (["start"], ("starting", "a"))
    assert instance.user_data == ""

    host.report(host.carry_out())
    assert (host.orders(), state_of(instance), claims()) == ((), ("running", "a"), ["a"])


def test_a_failed_build_is_retried_elsewhere_and_leaves_no_claim(cloud):
    cloud.add("a", "b").fails = builds_fail

    instance = cloud.launch()

    assert (state_of(instance), claims()) == (("running", "b"), ["b"])
    assert [(each.outcome, each.reason) for each in instance.attempts.all()] == [
        ("failed", "Cannot write to the pool."),
        ("built", ""),
    ]


def test_when_every_attempt_fails_the_reason_has_the_last_error(cloud):
    cloud.add("a", "b", "c")
    for host in cloud.hosts.values():
        host.fails = builds_fail
    instance = cloud.launch()
    cloud.wait(20)

    assert (state_of(instance), claims()) == (("failed", ""), [])
    assert instance.reason.endswith("The build on c failed: Cannot write to the pool.")


@pytest.mark.parametrize("how", ["hangs", "falls silent"])
def test_a_build_that_ends_after_it_was_given_up_never_runs(cloud, how):
    slow, instance = cloud.add("a", "b"), cloud.ask()
    cloud.schedule()
    late = slow.carry_out()
    slow.hangs = True
    if how == "hangs":
        cloud.tend()
        cloud.wait(301)
    else:
        fall_silent(slow)
        cloud.settle()
    cloud.settle()
    assert (state_of(instance), claims()) == (("running", "b"), ["a", "b"])
    assert instance.attempts.first().blameless == (how == "falls silent")

    fall_silent(slow, "alive")
    slow.report(late)
    cloud.settle()

    assert (slow.ran, slow.guests, claims(), state_of(instance)) == (set(), {}, ["b"], ("running", "b"))


def test_silence_after_the_commit_never_brings_a_retry(cloud):
    host, instance = cloud.add("a", "b"), cloud.ask()
    cloud.schedule()
    host.report(host.carry_out())
    fall_silent(host)
    cloud.wait(86400)
    assert (state_of(instance), instance.attempts.count()) == (("unknown", "a"), 1)

    fall_silent(host, "alive")
    cloud.settle()
    assert state_of(instance) == ("running", "a")


def test_time_when_the_server_was_down_counts_against_no_build(cloud, clock):
    host, instance = cloud.add("a", "b"), cloud.ask()
    host.hangs = True
    cloud.settle()
    clock.advance_deaf(1000)
    cloud.tend()
    cloud.wait(5)

    assert state_of(instance) == ("building", "a")


def test_a_repeated_or_older_report_changes_nothing(cloud):
    host, instance = cloud.add("a"), cloud.ask()
    cloud.schedule()
    results = host.carry_out()
    host.report(results)
    cloud.settle()

    host.report(results)
    host.report(seq=1, guests=())

    assert (state_of(instance), host.orders()) == (("running", "a"), ())


def test_capacity_is_freed_when_the_agent_confirms_the_teardown(cloud):
    host = cloud.add("a", memory_mb=1024)
    first = cloud.launch()
    host.hangs = True
    delete_instance(first, actor=SYSTEM)
    assert (first.state, cloud.launch().state) == ("deleting", "failed")

    host.hangs = False
    cloud.settle()
    assert (state_of(first)[0], cloud.launch().state) == ("deleted", "running")


def test_deleting_in_mid_build_discards_the_guest_and_blames_nobody(cloud):
    host, instance = cloud.add("a"), cloud.ask()
    cloud.schedule()
    late = host.carry_out()
    delete_instance(instance, actor=SYSTEM)
    host.report(late)
    cloud.settle()

    assert (instance.state, host.ran, host.guests, claims()) == ("deleted", set(), {}, [])
    assert not Attempt.objects.filter(instance=None).exists()


def test_a_host_with_no_room_after_all_is_passed_over_and_not_tested(cloud):
    host, instance = cloud.add("a", "b"), cloud.ask()
    cloud.schedule()
    (order,) = host.orders()
    host.report([guests.Result(order.guest, order.step, "No room.", no_room=True)])
    cloud.settle()

    assert (state_of(instance), Attempt.objects.filter(instance=None).count()) == (("running", "b"), 0)


def test_hosts_that_keep_saying_no_room_cost_no_request_and_are_tested(cloud):
    full = [cloud.add(name, memory_mb=65536) for name in "xyz"]
    cloud.add("a")
    for host in full:
        host.carry_out = lambda host=host: [guests.Result(o.guest, o.step, "No room.", True) for o in host.orders()]

    assert state_of(cloud.launch()) == ("running", "a")
    cloud.launch()
    assert set(Attempt.objects.filter(instance=None).values_list("hypervisor__host__name", flat=True)) >= set("xy")


def test_a_lone_host_that_is_silent_for_a_moment_in_mid_build_still_builds_it(cloud):
    host = cloud.add("a")
    instance = cloud.ask(memory_mb=6000, tenant="t", image=cloud.image("new", tenant="t").name)
    cloud.schedule()
    fall_silent(host)
    cloud.tend()
    cloud.wait(30)
    fall_silent(host, "alive")
    cloud.settle()

    assert state_of(instance) == ("running", "a")


def test_a_large_image_gets_the_time_to_be_fetched(cloud):
    host, instance = cloud.add("a"), cloud.ask(image=cloud.image("large", size=10 * 2**30).name)
    cloud.schedule()
    cloud.clock.advance(1000)
    host.report()
    cloud.tend()

    assert (state_of(instance), instance.attempts.get().stalled) == (("building", "a"), False)


def test_what_else_fills_the_pools_file_system_counts_as_used(cloud):
    cloud.add("a").report(capacity=guests.Capacity(8, 8192, 100, 6))

    assert "needs 50 GiB, and the most free is 6 GiB" in cloud.launch(disk_gb=50).reason


def test_group_rules_count_builds_in_flight_and_only_the_tenants_own(cloud):
    cloud.add("a", "b")
    apart = [cloud.ask(anti_affinity="db") for _ in range(3)]
    together = [cloud.ask(affinity="db") for _ in range(3)]
    other = cloud.ask(anti_affinity="db", tenant="other")
    cloud.schedule()

    assert sorted(map(state_of, apart)) == [("building", "a"), ("building", "b"), ("failed", "")]
    assert len(set(map(state_of, together))) == 1
    assert state_of(other)[0] == "building"
    assert "2 host to a member of the anti-affinity group" in Instance.objects.get(state="failed").reason


def test_a_refusal_says_what_was_needed_against_what_there_is(cloud):
    assert "No host is a hypervisor" in cloud.launch().reason
    cloud.add("small", memory_mb=512, labels={"ssd": "yes"})
    cloud.add("plain")
    operate.cordon(cloud.add("resting").row, actor=SYSTEM)

    assert cloud.launch(labels={"ssd": "yes"}).reason == (
        "No host fits: 1 in maintenance; 1 missing the label (needs ssd=yes); "
        "1 short of memory (needs 1,024 MiB, and the most free is 512 MiB)."
    )
    assert "missing the network (needs network default)" in cloud.launch(network="default").reason


def test_a_request_waits_a_minute_for_the_only_host_that_fits_to_report(cloud):
    host = cloud.add("a")
    close_session(host.agent)
    first = cloud.launch()
    assert (first.state, cloud.launch(memory_mb=99999).state) == ("pending", "failed")
    host.hangs = True
    cloud.wait(61)
    host.hangs = False
    second = cloud.launch()
    host.agent = say_hello(host.agent.pk, run=2)
    cloud.schedule()
    assert (state_of(first)[0], state_of(second)[0]) == ("failed", "pending")

    host.report()
    cloud.settle()
    assert state_of(second) == ("running", "a")


def test_the_kept_view_of_the_fleet_always_equals_a_fresh_one(cloud):
    first = cloud.add("a", "b")
    first.agent.host.labels = {"rack": "7"}
    changes = [
        cloud.launch,
        lambda: save_host(first.agent.host, actor=SYSTEM, pin=None),
        lambda: first.report(networks=("default",)),
        lambda: first.report(capacity=guests.Capacity(8, 8192, 100, 1)),
        lambda: first.report(guests=(guests.Guest(first.agent.pk, "theirs", "running", 1, 1, 1),)),
        lambda: first.report(problem="libvirt is away"),
        lambda: operate.cordon(cloud.hosts["b"].row, actor=SYSTEM),
        lambda: operate.uncordon(cloud.hosts["b"].row, actor=SYSTEM),
        lambda: cloud.add("c"),
        lambda: (cloud.ask(), cloud.schedule()),
        lambda: operate.clear(first.row, actor=SYSTEM),
        lambda: close_session(cloud.hosts["b"].agent),
        lambda: fall_silent(cloud.hosts["c"]),
        lambda: retire_host(first.agent.host, actor=SYSTEM),
    ]
    for number, change in enumerate(changes):
        before = FleetView().refresh()
        cloud.view.refresh()
        change()
        kept, fresh = cloud.view.refresh(), FleetView().refresh()
        assert (kept.snapshot.hosts, kept.records) == (fresh.snapshot.hosts, fresh.records), number
        assert (before.snapshot.hosts, before.records) != (fresh.snapshot.hosts, fresh.records), number


def test_a_host_gets_no_orders_until_it_is_allowed_to_be_a_hypervisor(cloud, api, api_as):
    host = cloud.add("a", hypervisor=False)
    assert "did not allow a hypervisor" in host.reply.refusal
    assert (cloud.launch().state, Order.objects.count()) == ("failed", 0)
    assert api.get("/api/v1/hypervisors/").json()["count"] == 0
    (finding,) = api.get("/api/v1/findings/?state=open").json()["results"]

    assert api_as("operator").post(finding["actions"][0]["url"]).status_code == 403
    assert api.post(finding["actions"][0]["url"]).status_code == 200
    assert (cloud.launch().state, api.get("/api/v1/findings/?state=open").json()["count"]) == ("running", 0)
    assert api_as(deploys=["default"]).post("/api/v1/join-tokens/", {"hypervisor": True}).status_code == 403
