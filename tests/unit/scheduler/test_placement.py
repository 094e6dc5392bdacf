from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from apps.hypervisors.scheduler.decision import Caution, Decision, Objection, Rejection, Rule
from apps.hypervisors.scheduler.inputs import Advice, Group, GroupRule, Host, Request, Resources
from apps.hypervisors.scheduler.placement import place, why_not
from apps.hypervisors.scheduler.settings import Settings, Strategy
from apps.hypervisors.scheduler.snapshot import Snapshot

SETTINGS = Settings()
SMALL = Resources(1, 1024, 10)


def host(name, vms=0, **fields):
    return Host(name, Resources(4, 16_384, 160), Resources(vms, vms * 1024, vms * 10), **fields)


def decide(hosts, settings=SETTINGS, size=SMALL, **request):
    return place(Snapshot(hosts), Request(size, **request), settings)


def ranking(decision):
    return [each.host for each in (decision.winner, *decision.runners_up)]


def test_spread_takes_the_emptiest_host_and_pack_the_fullest_that_fits():
    hosts = [host("half", 8), host("full", 16), host("empty"), host("nearly", 15)]

    assert ranking(decide(hosts)) == ["empty", "half", "nearly"]
    assert ranking(decide(hosts, Settings(strategy=Strategy.PACK))) == ["nearly", "half", "empty"]


def test_a_decision_shows_each_weigher_and_is_plain_json():
    decision = decide([host("a", 3, building=5), host("b", 16)], advice=Advice(penalties={"a": 0.5}))

    scores = {"cpu": 0.75, "memory": 0.75, "disk": 0.75, "busy": -1.0, "penalty": -1.5, "preference": 0.0}
    assert (decision.winner.scores, decision.winner.total) == (scores, -0.25)
    assert msgspec.json.decode(msgspec.json.encode(decision), type=Decision) == decision


def test_rejected_hosts_are_grouped_under_their_first_rule_with_needed_against_available():
    good = {"environment": "prod", "labels": {"disk": "ssd"}}
    hosts = [
        host("silent", alive=False, maintenance=True),
        host("parked", maintenance=True),
        host("staging", environment="staging"),
        host("spinning", environment="prod", labels={"disk": "hdd"}),
        host("bare", environment="prod"),
        *(host(name, **good) for name in ("sibling", "ejected", "tried")),
        host("fuller", 15, **good),
        host("full", 13, **good),
    ]

    decision = decide(
        hosts,
        size=Resources(1, 4096, 10),
        groups=(Group("web", GroupRule.ANTI_AFFINITY, frozenset({"sibling", "retired"})),),
        tried=frozenset({"tried"}),
        advice=Advice(ejected=frozenset({"ejected"})),
        **good,
    )

    assert (decision.winner, decision.eligible) == (None, 0)
    assert decision.rejected == (
        Rejection(Rule.LIVENESS, "alive", 1, {"silent": "silent"}),
        Rejection(Rule.MAINTENANCE, "in service", 1, {"parked": "in maintenance"}),
        Rejection(Rule.ENVIRONMENT, "prod", 1, {"staging": "staging"}),
        Rejection(Rule.LABELS, "disk=ssd", 2, {"spinning": "disk=hdd", "bare": "no label disk"}),
        Rejection(Rule.ANTI_AFFINITY, "no member of web", 1, {"sibling": "has a member"}),
        Rejection(Rule.EJECTED, "not ejected", 1, {"ejected": "broken"}),
        Rejection(Rule.MEMORY, 4096, 2, {"full": 3072, "fuller": 1024}),
        Rejection(Rule.TRIED, "not yet tried", 1, {"tried": "failed this request"}),
    )


def test_a_large_refusal_shows_only_the_nearest_misses():
    (rejection,) = decide([host(f"h{vms}", vms) for vms in range(16, 0, -1)], size=Resources(0, 16_384, 0)).rejected

    assert (rejection.count, list(rejection.available)) == (16, ["h1", "h2", "h3", "h4", "h5"])


def test_overcommit_is_exact_at_its_limit():
    hosts, settings = [Host("a", Resources(100, 1, 1), Resources(vcpus=100))], Settings(cpu_ratio=1.15)

    assert decide(hosts, settings, Resources(vcpus=15)).winner.host == "a"
    assert decide(hosts, settings, Resources(vcpus=16)).rejected == (Rejection(Rule.VCPUS, 16, 1, {"a": 15}),)


@pytest.mark.parametrize(
    ("size", "rejection"),
    [
        (Resources(5, 1, 1), Rejection(Rule.WIDTH, 5, 1, {"a": 4})),
        (Resources(1, 16_385, 1), Rejection(Rule.MEMORY, 16_385, 1, {"a": 16_384})),
        (Resources(1, 1, 161), Rejection(Rule.DISK, 161, 1, {"a": 160})),
    ],
)
def test_no_overcommit_gives_one_guest_more_than_its_host_has(size, rejection):
    settings = Settings(memory_ratio=2, disk_ratio=2)

    assert decide([host("a")], settings, size).rejected == (rejection,)
    assert decide([host("a", 1)], settings, host("a").capacity).winner.host == "a"


def test_the_room_on_an_ejected_host_is_not_quoted_as_free():
    hosts, advice = [host("ejected", 1), host("full", 15)], Advice(ejected=frozenset({"ejected"}))

    rejected = decide(hosts, size=Resources(1, 16_384, 1), advice=advice).rejected

    assert rejected[-1] == Rejection(Rule.MEMORY, 16_384, 1, {"full": 1024})


def test_an_empty_fleet_and_a_host_without_capacity_give_a_refusal():
    assert decide([]) == Decision(None, (), (), 0)
    assert decide([Host("a", Resources(), used=SMALL)]).rejected == (Rejection(Rule.WIDTH, 1, 1, {"a": 0}),)


def test_affinity_follows_the_first_member():
    hosts = [host("empty"), host("home", 8)]

    assert decide(hosts, groups=(Group("db", GroupRule.AFFINITY),)).winner.host == "empty"
    assert ranking(decide(hosts, groups=(Group("db", GroupRule.AFFINITY, frozenset({"home"})),))) == ["home"]


def test_a_penalty_is_bounded_so_a_small_one_does_not_outweigh_an_empty_host():
    hosts = [host("doubted"), host("busy", 14)]

    assert decide(hosts, advice=Advice(penalties={"doubted": 0.25})).winner.host == "doubted"
    assert decide(hosts, advice=Advice(penalties={"doubted": 1e6})).runners_up[0].scores["penalty"] == -3


def test_cautions_order_hosts_before_scores_do_but_remove_none():
    hosts = [host("held"), host("capped", 1, building=2), host("marked", 2), host("new", 15, building=1)]
    advice = Advice(held=frozenset({"held"}), probation=frozenset({"capped", "new"}), marked=frozenset({"marked"}))

    decision = decide(hosts, advice=advice)

    assert ranking(decision) == ["new", "marked", "capped", "held"]
    assert decision.runners_up[1].cautions == (Caution.AT_BUILD_CAP,)


def test_why_not_names_every_rule_that_a_host_fails_or_else_its_rank():
    snapshot = Snapshot([host("best"), host("second", 1), host("out", 16, maintenance=True)])
    request = Request(Resources(memory_mb=1024))

    assert why_not(snapshot, request, SETTINGS, "out").objections == (
        Objection(Rule.MAINTENANCE, "in service", "in maintenance"),
        Objection(Rule.MEMORY, 1024, 0),
    )
    second = why_not(snapshot, request, SETTINGS, "second")
    assert (second.objections, second.rank, second.winner.host) == ((), 2, "best")


def test_a_host_without_the_network_is_rejected_with_those_that_it_has():
    snapshot = Snapshot([host("a", links=frozenset({"bridge br0"})), host("b", links=frozenset({"network default"}))])
    snapshot.put(host("b"))

    decision = place(snapshot, Request(SMALL, link="network default"), SETTINGS)

    assert [(each.rule, each.available) for each in decision.rejected] == [
        (Rule.NETWORK, {"a": "bridge br0", "b": "none"})
    ]


def test_two_hosts_cannot_share_a_name():
    with pytest.raises(ValueError, match="same name"):
        Snapshot([host("a"), host("a")])


def test_an_updated_snapshot_decides_as_a_fresh_one_and_as_a_plain_loop_does():
    random = Random(7)

    def any_host(name):
        fields = {"environment": random.choice("ab"), "labels": {random.choice("kl"): "v"}}
        made = host(
            name, random.randrange(20), alive=random.random() < 0.9, maintenance=random.random() < 0.1, **fields
        )
        return replace(made, capacity=Resources(4, random.choice([8192, 16_384]), 160))

    hosts = {name: any_host(name) for name in map(str, range(30))}
    snapshot, request = Snapshot(hosts.values()), Request(SMALL, "a", {"k": "v"})
    for _ in range(300):
        name = random.choice(list(hosts))
        hosts[name] = any_host(name)
        snapshot.put(hosts[name])

        decision = place(snapshot, request, SETTINGS)

        up = [each for each in hosts.values() if each.alive and not each.maintenance]
        fits = [
            each.name
            for each in up
            if each.environment == "a" and "k" in each.labels and each.used.memory_mb < each.capacity.memory_mb
        ]
        assert decision == place(Snapshot(hosts.values()), request, SETTINGS)
        assert set(snapshot.in_service) == {each.name for each in up}
        assert decision.eligible == len(fits) == len(hosts) - sum(each.count for each in decision.rejected)
        assert not fits or decision.winner.host in fits
