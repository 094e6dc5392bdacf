import pytest

from apps.agents.models import Agent, Host
from apps.environments.models import Rollout
from apps.environments.runs import orders, reports
from apps.findings.actions import report
from apps.findings.groups import grouped
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from tests.support.rows import observation
from tests.support.sites import event, motd
from trimtab_agent.shared import runs

URL = "/api/v1/environments/prod/"


def latest():
    return Rollout.objects.first()


def fails_on(text):
    return lambda resources: (
        [event("failed", message="No such user.\nsecond line")] if resources[0].content == text else []
    )


@pytest.fixture
def five(site):
    site.push("good")
    site.add(5)
    site.settle()
    return list(site.hosts)


def test_a_revision_goes_to_one_host_at_once_and_then_to_growing_batches(site):
    site.add(7)
    site.push("new")

    assert [site.step() for _ in range(4)] == [1, 4, 2, 0]
    assert (site.holding(), latest().state) == (["new"] * 7, "complete")


def test_a_batch_is_watched_for_its_soak_time_and_until_its_hosts_are_heard_again(site, five):
    site.push("new")
    assert [site.step(9), site.step(0)] == [1, 0]

    site.clock.advance(60)
    Agent.objects.filter(pk=five[0].agent.pk).update(heard=latest().admissions.get().reported)
    site.tend()
    assert latest().reason == "Watching batch 1 for harm."


def test_a_revision_that_fails_on_the_first_host_reaches_no_other_and_is_one_alert(site, five, api):
    five[0].events = fails_on("bad")
    site.push("bad")
    site.settle()
    for host in five[1:]:
        host.run()

    assert site.holding() == ["bad", "good", "good", "good", "good"]
    (group,) = grouped(Finding.objects.open())
    assert ([each.kind for each in group.findings], group.severity) == (["rollout.halted", "run.failed"], "critical")
    assert group.lead.cause.endswith("host-00: Its run failed: file /etc/motd: No such user.")
    assert (site.add()[0].applied, api.get(URL).json()["rollout_state"]) == (["good"], "halted")

    assert api.post(group.lead.actions[1]["url"]).json()["state"] == "rolling"
    site.settle()
    assert (set(site.holding()), Finding.objects.open().count(), latest().state) == ({"good"}, 0, "complete")


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (
            lambda host: report("checks", [observation("web", Kind.CHECK_FAILING, host="host-00")]),
            "web turned critical",
        ),
        (lambda host: Agent.objects.filter(pk=host.agent.pk).update(liveness="silent"), "fell silent"),
    ],
)
def test_harm_after_a_good_run_halts_it_and_resuming_overlooks_that_host(site, five, api, harm, words):
    site.push("new")
    site.step(1)
    harm(five[0])
    site.settle()
    assert (latest().state, words in latest().reason, site.holding().count("new")) == ("halted", True, 1)

    api.post(f"/api/v1/rollouts/{latest().pk}/resume/")
    site.settle()
    assert (latest().state, set(site.holding())) == ("complete", {"new"})
    assert Finding.objects.get(kind="rollout.halted").resolution.endswith("resumed it.")


def test_a_check_that_was_failing_before_halts_nothing(site, five):
    report("checks", [observation("web", Kind.CHECK_FAILING, host="host-00")])
    site.clock.advance(1)
    site.push("new")
    site.settle()

    assert latest().state == "complete"


def test_a_catalog_that_does_not_compile_is_a_failed_run_and_halts_it(site, five):
    manifest = b"resources:\n  - {type: file, path: /etc/motd, template: motd}\n"
    site.push({"site.yaml": manifest, "files/motd": b"{{ facts.nothing }}"})
    site.settle()

    assert (five[0].host.runs.first().state, latest().state) == ("failed", "halted")
    assert "files/motd:1" in latest().reason


def test_a_host_that_never_reports_halts_it_in_the_end(site, five):
    site.hosts.remove(five[0])
    site.push("new")
    site.step(1801)

    assert latest().reason == "host-00: It reported no run in 30 minutes."


def test_hosts_that_are_paused_or_silent_are_no_canaries_and_catch_up_afterwards(site, five):
    reports.take_state(five[0].agent, runs.ConfigState(runs.Pause(site.clock.now.timestamp() + 7200, "hotfix")))
    Agent.objects.filter(pk=five[1].agent.pk).update(liveness="silent")
    site.hosts[:2] = []
    site.push("new")
    site.settle()
    assert (latest().state, latest().admissions.first().host.name) == ("complete", "host-02")

    assert [host.is_due() for host in five[:2]] == [True, True]


def test_noop_previews_on_every_host_and_proves_nothing(site, five, api):
    api.patch(URL, {"noop": True})
    site.push("new")
    site.settle()
    assert (set(site.holding()), latest().state) == ({"good"}, "rolling")
    assert {(run.noop, run.rollout) for run in (host.host.runs.first() for host in five)} == {(True, latest())}

    api.patch(URL, {"noop": False})
    site.step()
    site.step(0)
    assert site.holding().count("new") == 1


def test_a_host_in_noop_previews_and_is_not_the_canary(site, five, api, api_as):
    assert api_as("operator").post("/api/v1/hosts/host-00/noop/").status_code == 204
    site.push("new")
    site.settle()
    assert site.holding() == ["good", "new", "new", "new", "new"]

    assert api_as("operator").delete("/api/v1/hosts/host-00/noop/").status_code == 403
    api.delete("/api/v1/hosts/host-00/noop/")
    site.settle()
    assert site.holding()[0] == "new"


def test_a_paused_environment_runs_nothing_and_its_rollout_waits(site, five, api_as):
    operator = api_as("operator")
    assert operator.post(f"{URL}pause/", {"reason": "freeze"}).json()["paused"].endswith(": freeze")
    site.push("new")
    assert (site.step(4000), latest().reason, Finding.objects.count()) == (0, "The environment is paused.", 0)
    assert operator.post("/api/v1/hosts/host-00/run/").status_code == 409

    operator.delete(f"{URL}pause/")
    site.settle()
    assert set(site.holding()) == {"new"}


def test_variables_roll_out_like_a_revision_and_roll_back_with_it(site, five, api, api_as):
    manifest = b"variables: {word: plain}\nresources:\n  - {type: file, path: /etc/motd, template: motd}\n"
    site.push({"site.yaml": manifest, "files/motd": b"{{ vars.word }} {{ environment }}"})
    site.settle()

    assert api.patch(URL, {"variables": {"word": "hunter2"}}).json()["rollout_state"] == "rolling"
    site.step(0)
    assert site.holding()[:2] == ["hunter2 prod", "plain prod"]
    assert "hunter2" not in api_as("operator").get(URL).text + api.get("/api/v1/audit/").text

    api.post(f"{URL}rollback/")
    site.settle()
    assert (set(site.holding()), api.get(URL).json()["variables"]) == ({"plain prod"}, {})


def test_rolling_back_passes_over_what_halted_and_what_was_rolled_back(site, five, api):
    five[0].events = fails_on("bad")
    for text in ("better", "bad", "best"):
        site.push(text)
        site.settle()

    for expected in ("better", "good"):
        assert api.post(f"{URL}rollback/").status_code == 201
        site.settle()
        assert set(site.holding()) == {expected}
    assert api.post(f"{URL}rollback/").status_code == 409


def test_a_host_cannot_halt_the_rollout_of_another_environment(site, five):
    (outsider,) = site.add(environment="staging")
    rollout = site.push("new")
    outsider.report([event("failed")], environment="prod", rollout=rollout.pk)

    assert (latest().state, outsider.host.runs.first().environment) == ("rolling", "staging")


def test_a_halt_withdraws_the_revision_from_the_rest_of_its_batch(site, five):
    five[1].events = fails_on("bad")
    site.push("bad")
    site.settle()

    assert (latest().state, site.holding()) == ("halted", ["bad", "bad", "good", "good", "good"])


def test_pausing_the_first_host_in_its_run_hands_the_revision_to_no_other(site, five):
    site.push("bad")
    five[0].ask()
    reports.take_state(five[0].agent, runs.ConfigState(runs.Pause(site.clock.now.timestamp() + 7200, "ouch")))
    site.tend()

    assert [each.host.name for each in latest().admissions.all()] == ["host-00"]


@pytest.mark.parametrize(("recovers", "state", "reached"), [(False, "halted", 1), (True, "complete", 5)])
def test_the_next_rollout_must_mend_the_check_that_halted_the_last(site, five, recovers, state, reached):
    five[3].report([event("failed")])
    site.push("bad")
    site.step(1)
    report("checks", [observation("web", Kind.CHECK_FAILING, host="host-03")])
    site.settle()
    site.push("next")
    site.settle()
    assert latest().reason == "Waiting for the checks of host-03 to recover."

    if recovers:
        report("checks", [])
    site.step(200)
    site.settle()
    assert (latest().state, site.holding().count("next")) == (state, reached)


def test_hosts_outside_a_group_prove_nothing_for_those_in_it(site):
    site.push("good")
    hosts = site.add(12)
    site.settle()
    for host in hosts[5:]:
        host.events = lambda resources: [event("failed")] * (len(resources) - 1)
    Host.objects.filter(name__gte="host-05").update(labels={"tier": "web"})
    group = b"groups:\n  - match: {labels: {tier: web}}\n    resources: [{type: file, path: /etc/web, content: bad}]\n"
    site.push({"site.yaml": motd("good")["site.yaml"] + group})
    site.settle()

    assert (latest().state, site.holding().count("bad")) == ("halted", 1)


def test_resuming_with_nothing_proven_tries_one_more_host_and_completes_nothing(site, five, api):
    five[0].events = fails_on("bad")
    site.push("bad")
    site.settle()
    for host in five[1:]:
        api.post(f"/api/v1/hosts/{host.host}/noop/")
    assert api.post(f"/api/v1/rollouts/{latest().pk}/resume/").json()["state"] == "rolling"

    for host in five[1:]:
        api.delete(f"/api/v1/hosts/{host.host}/noop/")
    site.tend()
    assert latest().admissions.count() == 2


def test_rolling_back_passes_over_what_was_replaced_before_it_was_proven(site, five, api):
    site.push("untried")
    site.push("newer")
    api.post(f"{URL}rollback/")
    site.settle()

    assert set(site.holding()) == {"good"}


def test_a_host_cannot_admit_itself(site, five):
    five[3].report(environment="prod", rollout=site.push("new").pk)
    five[3].run()

    assert five[3].applied[-1] == "good"


@pytest.mark.parametrize(
    ("has_order", "seconds_later", "fields", "halts"),
    [
        (True, -60, {}, True),
        (False, -60, {}, False),
        (True, 1, {"outage": True}, False),
        (True, 1, {"noop": True}, False),
    ],
)
def test_a_run_that_fails_before_it_learns_its_revision_halts_it(site, five, has_order, seconds_later, fields, halts):
    started = site.push("new").admissions.get().at.timestamp() + seconds_later
    order = orders.as_sent(five[0].agent.host_id).run if has_order else five[0].seen
    five[0].report(error="It could not start.", order=order, started=started, finished=started, **fields)

    assert latest().state == ("halted" if halts else "rolling")
    assert (latest().reason == "host-00: Its run failed before it got the revision: It could not start.") == halts


def test_a_rollout_names_the_hosts_that_it_waits_for_until_it_is_rolled_back(site, five, api):
    rollout = site.push("new")
    assert latest().reason == "Waiting for the runs of batch 1: host-00."
    site.step()
    assert latest().reason == "Waiting for the runs of batch 2: host-01, host-02, host-03 and 1 more."

    stakes = api.options(f"{URL}rollback/?ask=post").json()["stakes"]
    assert f"back to {Rollout.stable_in(rollout.environment).short_revision}" in stakes[0]
    api.post(f"{URL}rollback/")
    rollout.refresh_from_db()
    assert (rollout.state, rollout.reason) == ("rolled_back", "")
