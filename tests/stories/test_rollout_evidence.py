"""Rollouts, rollbacks and reverts end on what hosts have reported, and blame no revision for what it did not do."""

import pytest
from django.conf import settings
from django.utils import timezone
from msgspec.structs import replace

from apps.agents.models import Agent, Host
from apps.core.actor import SYSTEM
from apps.core.models import Pulse
from apps.environments.models import HostConfig, Rollout, Run
from apps.environments.runs import reports
from apps.findings.actions import report
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Deliberate
from apps.operations import actions as operations
from tests.support.rows import observation, report_in_full, service_report
from tests.support.sites import StandIn, event
from trimtab_agent.shared import runs

URL = "/api/v1/environments/prod/"


def latest():
    return Rollout.objects.first()


def set_agent(host, **fields):
    Agent.objects.filter(pk=host.agent.pk).update(**fields)


@pytest.fixture
def verdict(api):
    return lambda: api.get(f"/api/v1/rollouts/{latest().pk}/verdict/").json()


@pytest.fixture
def hosts(site):
    site.push("good")
    site.add(3)
    site.settle()
    return list(site.hosts)


@pytest.fixture
def bad(site, hosts):
    """It has added a file to the first host, which fails every run from now on."""
    hosts[0].events = lambda _: [event("failed", message="It does not reload.")]
    rollout = site.push("bad")
    hosts[0].ask()
    hosts[0].report([event(path="/etc/new.conf"), event("failed")], environment="prod", rollout=rollout.pk)
    assert latest().state == "halted"
    return rollout


@pytest.fixture(params=["rollback", "push"])
def go_back(request, site, api):
    return lambda: api.post(f"{URL}rollback/") if request.param == "rollback" else site.push("good")


def test_going_back_halts_while_the_host_still_fails_and_completes_once_it_runs_well(
    site, hosts, bad, go_back, verdict, api
):
    go_back()
    assert (latest().state, verdict()["verdict"]) == ("rolling", "waiting")
    site.settle()
    assert (latest().state, verdict()["verdict"], set(site.holding())) == ("halted", "failed", {"good"})
    assert "Roll back" not in str(Finding.objects.open().get(kind="rollout.halted").actions)

    hosts[0].events = lambda _: ()
    hosts[0].run()
    api.post(f"/api/v1/rollouts/{latest().pk}/resume/")
    site.settle()
    assert (latest().state, verdict()["verdict"]) == ("complete", "proven")


def test_resuming_past_the_failing_host_proves_nothing(site, bad, go_back, verdict, api):
    go_back()
    site.settle()
    api.post(f"/api/v1/rollouts/{latest().pk}/resume/")

    assert (latest().shown_state, verdict()["verdict"]) == ("untried", "failed")


def test_going_back_in_a_paused_environment_waits_and_no_host_gets_the_bad_one_again(
    site, hosts, bad, go_back, verdict, api
):
    hosts[0].events = lambda _: ()
    api.post(f"{URL}pause/")
    go_back()
    site.step(4000)
    assert (latest().state, verdict()["verdict"]) == ("rolling", "unprovable")

    api.delete(f"{URL}pause/")
    site.settle()
    assert (latest().state, "bad" in hosts[0].applied) == ("complete", False)


@pytest.mark.parametrize("it_completed", [False, True])
def test_a_rollback_waits_for_a_silent_host_that_had_the_revision(site, hosts, it_completed, verdict, api):
    site.push("bad")
    site.settle() if it_completed else site.step(1)
    set_agent(site.hosts.pop(0), liveness="silent")
    api.post(f"{URL}rollback/")
    site.settle()
    site.step(4000)
    assert (latest().state, verdict()["verdict"], "host-00" in latest().reason) == ("rolling", "unprovable", True)
    assert api.get("/api/v1/hosts/host-00/configuration/").json()["rollout"] == latest().pk

    set_agent(hosts[0], liveness="alive")
    site.hosts.append(hosts[0])
    site.settle()
    site.settle()
    assert (latest().state, set(site.holding())) == ("complete", {"good"})


def test_a_rollback_does_not_wait_for_a_host_that_never_had_the_revision(site, hosts, bad, go_back, verdict):
    hosts[0].events = lambda _: ()
    set_agent(site.hosts.pop(), liveness="silent")
    go_back()
    site.settle()

    assert (verdict()["verdict"], "host-02" in verdict()["reason"]) == ("proven", True)


def test_a_host_is_told_to_undo_only_what_was_replaced_before_it_completed(site, hosts, bad, go_back):
    good, elsewhere = bad.previous(), site.push("other", "staging")
    hosts[0].trials = {each.pk: each.revision_id for each in (good, bad, elsewhere)}
    answer = hosts[0].ask()
    assert (answer.assignment.on_trial, answer.abandoned, answer.kept) == (True, (), (good.pk, elsewhere.pk))

    go_back()
    answer = hosts[0].ask()
    assert (answer.assignment.on_trial, answer.abandoned) == (False, (bad.pk,))
    hosts[0].trials = {bad.pk: "of a server that was lost"}
    assert hosts[0].ask().abandoned == ()


def test_what_an_agent_of_release_1_cannot_undo_is_listed_once(site, hosts, bad, go_back, verdict, console):
    hosts[0].events = lambda _: ()
    go_back()
    site.settle()
    hosts[0].run()

    (left,) = verdict()["leftovers"]
    assert (left["host"], left["path"], "the agent undid nothing" in left["why"]) == ("host-00", "/etc/new.conf", True)
    assert "/etc/new.conf" in console.get(latest().get_absolute_url()).text


def test_an_agent_that_has_traced_the_revision_lists_what_is_left_itself(hosts, bad, go_back, verdict):
    go_back()
    hosts[0].run(traced=(bad.pk,), leftovers=(runs.Leftover(bad.pk, "command", "migrate", "It was run."),))

    assert [each["path"] for each in verdict()["leftovers"]] == ["migrate"]


def test_a_rollout_with_no_host_reads_untried_until_one_runs_it_well(site, console):
    site.push("good")
    for page in ("/environments/", "/environments/prod/", latest().get_absolute_url()):
        assert "untried" in console.get(page).text.lower()

    site.add()
    assert (latest().shown_state, latest().reason) == ("complete", "")


@pytest.mark.parametrize("said_goodbye", [False, True])
def test_a_host_that_stopped_before_the_push_is_passed_over(site, hosts, said_goodbye):
    hosts[1].events = lambda _: [event("failed")]
    stopped = site.hosts.pop(0)
    if said_goodbye:
        set_agent(stopped, session="")
    assert site.push("bad").admissions.get().host.name == ("host-01" if said_goodbye else "host-00")
    set_agent(stopped, liveness="silent")
    site.tend()
    site.settle()
    assert (latest().state, latest().reason.startswith("host-01: Its run failed")) == ("halted", True)

    set_agent(stopped, liveness="alive")
    stopped.run()
    assert "bad" not in stopped.applied


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_host_that_halted_a_revision_without_fetching_it_does_not_get_it_later(site, hosts, is_replaced):
    stuck = site.hosts.pop(0)
    site.push("new")
    stuck.report(error="Read-only file system.", order=2**40)
    assert latest().state == "halted"
    if is_replaced:
        reports.take_state(stuck.agent, runs.ConfigState(runs.Pause(site.clock.now.timestamp() + 60, "mending")))
        site.push("newer")
    stuck.run()

    assert stuck.applied[-1] == "good"


def test_a_check_that_fails_before_the_host_has_the_revision_halts_nothing(site, hosts):
    site.push("new")
    report("checks", [observation("web", Kind.CHECK_FAILING, host="host-00")])
    site.tend()
    site.settle()

    assert latest().state == "complete"


def test_the_end_of_a_hold_restarts_the_wait_for_runs(site, hosts):
    site.hosts.clear()
    site.push("new")
    operations.hold(timezone.now())
    site.step(4000)
    operations.resume(actor=SYSTEM)
    site.step(1700)
    assert latest().state == "rolling"

    site.step(200)
    assert latest().state == "halted"


@pytest.mark.parametrize("text", ["good", "pushed in the hold"])
def test_what_is_pushed_in_a_hold_goes_to_every_host_at_once_and_ends_on_their_runs(site, hosts, text):
    site.push("under way")
    operations.hold(timezone.now())
    site.push(text)
    operations.resume(actor=SYSTEM)
    assert (latest().state, latest().admissions.count()) == ("rolling", 3)

    site.step()
    assert (latest().state, site.holding()) == ("complete", [text] * 3)


def test_a_host_that_moves_to_an_environment_with_no_revision_does_not_keep_its_last_state(site, hosts, api):
    (other,) = site.add(environment="empty")
    Host.objects.filter(name="host-00").update(environment=other.host.environment)
    hosts[0].run()

    assert api.get("/api/v1/hosts/host-00/configuration/").json()["state"] == "no_run"


def test_an_environments_page_says_when_trimtab_is_blind(hosts, console):
    assert "cannot tell" not in console.get("/environments/prod/").text
    Pulse.objects.all().delete()

    assert "Trimtab cannot tell" in console.get("/environments/prod/").text


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_a_run_is_not_unchanged_while_a_declared_service_is_out_of_the_catalog(site, is_withdrawn):
    """An agent of release 1 drops the service, and a later one withdraws it."""
    site.push({"site.yaml": b"resources: [{type: catalog_service, name: web, port: 80}]"})
    (host,) = site.add()
    web = service_report("web")
    report_in_full(host.agent, web)
    host.run()
    assert (host.ask().unlisted, host.host.runs.first().state) == ((), "unchanged")

    report_in_full(host.agent, *[replace(web, withdrawn=True)] * is_withdrawn, seq=2)
    host.run()
    assert (host.ask().unlisted, host.host.runs.first().state) == (("web",), "pending")


@pytest.mark.parametrize("absence", ["noop", "silence"])
@pytest.mark.parametrize("had_it", [False, True, "long ago"])
def test_rolling_back_a_completed_revision_waits_only_for_absent_hosts_that_had_it(site, hosts, absence, had_it, api):
    def leave():
        absent = site.hosts.pop()
        if absence == "noop":
            HostConfig.objects.filter(pk=absent.agent.host_id).update(noop=True)
        else:
            set_agent(absent, liveness="silent")
        site.step()

    if not had_it:
        leave()
    site.push("bad")
    site.settle()
    if had_it:
        site.add()  # it gets the revision without an admission
        leave()
    if had_it == "long ago":
        site.clock.step((settings.KEEP_RUN_DAYS + 1) * 86400)
        Run.objects.filter(host__name="host-03").update(rollout=None, noop=True)  # as if only previews were left
    api.post(f"{URL}rollback/")
    site.settle()

    assert latest().state == ("rolling" if had_it else "complete")


@pytest.mark.parametrize("has_halted", [False, True])
def test_a_second_rollback_is_refused_while_the_first_is_under_way(site, hosts, api, has_halted):
    better = site.push("better")
    site.settle()
    hosts[0].events = lambda _: [event("failed")]
    site.push("bad")
    site.settle()
    first = api.post(f"{URL}rollback/").json()
    if has_halted:
        site.settle()
    second = api.post(f"{URL}rollback/")

    assert (second.status_code, "already going back" in second.text) == (409, True)
    assert (latest().pk, latest().revision_id) == (first["id"], better.revision_id)


def test_a_revision_that_never_ran_well_is_undone_and_is_no_rollback_target(site, api):
    broken = site.push("broken")
    site.hosts.append(host := StandIn("host-00", "prod"))
    host.events = lambda resources: [event("failed")] if resources else []
    assert host.ask().assignment.on_trial
    host.run()
    host.trials = {broken.pk: broken.revision_id}
    site.push({"site.yaml": b"resources: []"})
    assert host.ask().abandoned == (broken.pk,)

    site.settle()
    assert (latest().shown_state, api.post(f"{URL}rollback/").status_code) == ("complete", 409)


def test_nothing_is_proven_while_trimtab_is_blind(hosts, verdict):
    assert verdict()["verdict"] == "proven"
    Pulse.objects.all().delete()

    assert verdict()["verdict"] == "waiting"


def test_a_run_that_failed_before_it_learnt_its_revision_fails_the_verdict(hosts, verdict):
    hosts[1].report(error="Read-only file system.")
    assert (verdict()["verdict"], "host-01 failed before" in verdict()["reason"]) == ("failed", True)

    hosts[1].run()
    assert verdict()["verdict"] == "proven"


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_check_that_went_away_is_not_taken_for_one_that_recovered(site, hosts, go_back, verdict, console, is_removed):
    def shown():
        return [each.shown for each in console.get(latest().get_absolute_url()).context["admissions"]]

    site.push("bad")
    hosts[0].run()
    report("checks", [observation("web", Kind.CHECK_FAILING, host="host-00")])
    site.tend()
    assert (latest().state, shown()) == ("halted", ["failed"])
    go_back()
    site.step()
    assert ("to recover" in latest().reason, shown()) == (True, ["waiting"])

    report("checks", [], lambda _: Deliberate("It has left the catalog.") if is_removed else "")
    site.settle()
    assert ("web on host-00 was removed" in verdict()["reason"]) == is_removed
    assert (latest().state, shown()) == ("complete", ["unverified" if is_removed else "passed"])


def test_only_a_real_run_ends_the_finding_of_a_failed_one(hosts, api):
    failures = Finding.objects.open().filter(kind="run.failed")
    hosts[0].report([event("failed")], environment="prod", rollout=latest().pk)
    api.post("/api/v1/hosts/host-00/noop/")
    hosts[0].run()
    assert "only a real run" in failures.get().remedy

    api.delete("/api/v1/hosts/host-00/noop/")
    hosts[0].run()
    assert not failures.exists()
