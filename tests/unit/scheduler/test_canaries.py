from msgspec.structs import replace

from apps.hypervisors.scheduler.dispatch import Build, Refuse, Wait
from apps.hypervisors.scheduler.evidence import builds, operator
from apps.hypervisors.scheduler.evidence.records import Stage


def test_a_failed_build_holds_its_host_until_a_canary_passes(fleet):
    fleet.fail("a")
    assert fleet.advice().held == {"a"}

    fleet.run(1)

    assert (fleet.canaries, fleet.advice().held, fleet.health("a").state) == (["a"], set(), "healthy")


def test_a_host_is_broken_after_its_canary_fails_either_side_of_a_passing_control(fleet):
    fleet.failing = {"a"}
    fleet.fail("a", reason="Pool is read-only")
    fleet.run(2)
    assert fleet.health("a").state == "healthy"

    fleet.run(1)

    health = fleet.health("a")
    assert (health.state, health.ejected, health.next_probe) == ("broken", True, fleet.now + 30)
    assert [note.text for note in health.notes] == [
        "A build of i for t failed",
        "A canary failed: Permission denied",
        "A control canary passed on c",
        "Broken, because its canary failed again: Permission denied",
    ]


def test_probes_back_off_and_two_passes_readmit_a_host_on_probation(fleet):
    fleet.convict("a")
    fleet.run(30 + 60 + 90 + 120 + 120)
    assert fleet.canaries.count("a") == 2 + 4

    fleet.failing.clear()
    fleet.run(1)
    assert fleet.health("a").state == "broken"
    fleet.run(1)

    assert (fleet.health("a").state, fleet.advice().probation) == ("healthy", {"a"})


def test_no_more_than_half_of_the_fleet_is_ejected(fleet):
    for host in "cab":
        fleet.convict(host)

    advice = fleet.advice()
    assert (advice.ejected, advice.held, advice.penalties["b"]) == ({"c", "a"}, {"b"}, 1)


def test_after_a_false_alarm_that_tenant_cannot_hold_the_host_or_flood_it_with_canaries(fleet):
    for _ in range(120):
        fleet.fail("a")
        fleet.run(1)
    fleet.fail("a")
    assert (fleet.canaries, fleet.advice().held) == (["a", "a"], set())

    fleet.fail("a", fleet.job("other"))
    assert fleet.advice().held == {"a"}


def test_a_canary_that_hangs_counts_as_failed_and_its_late_answer_is_ignored(fleet):
    fleet.store(builds.build_stalled(fleet.evidence, fleet.job(), "a", fleet.now - 60, fleet.now, fleet.settings))
    assert (fleet.beat(), fleet.advice().marked) == (["a"], {"a"})
    fleet.now += 60
    fleet.beat()

    fleet.answer("a", fleet.now - 60, passed=True)

    assert fleet.health("a").stage == Stage.AWAITING_CONTROL


def test_a_host_that_falls_silent_is_not_blamed_for_its_canary_and_is_tested_on_return(fleet):
    host = fleet.snapshot.hosts[0]
    fleet.fail("a")
    fleet.beat()
    fleet.snapshot.put(replace(host, alive=False))
    fleet.run(90)
    assert (fleet.health("a").stage, fleet.canaries) == (Stage.TESTING, ["a"])

    fleet.snapshot.put(host)
    assert fleet.beat() == ["a"]


def test_a_canary_sent_before_a_failure_does_not_answer_for_it(fleet):
    fleet.store(operator.probe_host(fleet.evidence, "a", fleet.now))
    fleet.beat()
    fleet.now += 1
    fleet.fail("a")

    fleet.answer("a", fleet.now - 1, passed=True)

    assert (fleet.advice().held, fleet.beat()) == ({"a"}, ["a"])


def test_an_operator_can_probe_and_clear(fleet):
    fleet.failing = {"a"}
    fleet.store(operator.probe_host(fleet.evidence, "a", fleet.now))
    fleet.run(3)
    assert fleet.health("a").state == "broken"

    fleet.store(operator.clear_host("a", fleet.now))

    assert (fleet.health("a").state, fleet.health("a").score, fleet.advice().probation) == ("healthy", 0, {"a"})


def test_a_probe_that_passes_leaves_no_record(fleet):
    fleet.store(operator.probe_host(fleet.evidence, "a", fleet.now))
    fleet.run(1)

    assert (fleet.canaries, fleet.evidence.hosts) == (["a"], {})


def test_an_outage_blames_no_host_queues_requests_and_gives_their_attempts_back(fleet):
    fleet.failing = set("abcd")
    job = fleet.fail("c", fleet.fail("b", fleet.fail("a")))
    fleet.run(300)
    assert fleet.step() == fleet.step(job) == Wait("Builds are failing on every hypervisor that was tried.")

    fleet.failing.clear()
    fleet.run(21)

    assert fleet.step(job).request.tried == set()
    fleet.boot("d", job)
    assert {(fleet.health(host).state, fleet.health(host).score) for host in "abcd"} == {("healthy", 0)}


def test_several_broken_hosts_are_not_an_outage(make_fleet):
    fleet = make_fleet("abcdef")
    fleet.failing = set("abc")
    for host in "abc":
        fleet.fail(host)

    fleet.run(3)

    assert (fleet.advice().ejected, fleet.evidence.fleet.last_outage) == (set("abc"), None)


def test_a_request_that_outwaits_an_outage_gets_one_try(fleet):
    fleet.failing = set("abcd")
    job = fleet.fail("a")
    fleet.run(900)

    step = fleet.step(job)

    assert isinstance(step, Build)
    assert fleet.step(fleet.fail(step.host, job)) == Refuse("Builds are failing on every hypervisor that was tried.")


def test_a_lone_host_reads_as_broken_while_its_canaries_fail_but_is_never_ejected(make_fleet):
    fleet = make_fleet("a")
    fleet.convict("a")
    assert (fleet.health("a").state, fleet.health("a").ejected) == ("broken", False)

    fleet.failing.clear()
    fleet.run(21)

    assert (fleet.health("a").state, fleet.step().host) == ("healthy", "a")
