import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.agents.models import Environment
from apps.core import sight
from apps.environments.models import HostConfig, Run
from apps.environments.tasks import expire_runs
from apps.findings.groups import grouped
from apps.findings.models import Finding
from apps.puppet import tasks
from tests.support.puppet_reports import NODE, SECRET, fixture, with_log
from tests.support.puppet_site import INTERVAL, PuppetSite
from tests.support.rows import make_agent
from tests.support.sites import event

HOST = f"/api/v1/hosts/{NODE}/"


@pytest.fixture
def puppet(clock):
    return PuppetSite(clock)


def test_a_failed_compile_is_one_cause_on_every_node_and_a_good_run_clears_it(puppet):
    for node in ("a.test", "b.test"):
        puppet.send(puppet.dated("compile_failure_cached_catalog").replace(NODE, node))

    (group,) = grouped(Finding.objects.open().filter(source="puppet"))
    assert "Could not find class ::no_such_class" in group.lead.cause
    assert puppet.host("a.test").status == "degraded"
    puppet.run(host="a.test")
    assert puppet.findings() == [("run.failed", "b.test")]


def test_three_repairs_of_one_resource_are_drift(puppet, console):
    puppet.run("corrective")
    puppet.run("corrective")
    puppet.run("noop_pending")
    assert puppet.findings() == []

    puppet.run("mixed")

    assert Finding.objects.open().get(kind="run.drift", source="puppet").subject == "File:/srv/demo/app.conf"
    assert console.get("/api/v1/drift/").json()["results"][0]["times"] == 3
    assert console.get("/api/v1/runs/?environment=production&corrected=/srv/demo/app.conf").json()["count"] == 3


@pytest.mark.parametrize("last", ["noop_pending", "compile_failure"])
def test_two_missed_runs_are_silence_which_outranks_the_last_state(puppet, api, last):
    puppet.run(last)
    before = puppet.findings()
    puppet.wait()
    puppet.wait(2 * INTERVAL)
    assert puppet.findings() == before

    puppet.wait(INTERVAL / 4)

    assert (puppet.state(), puppet.host().status) == ("silent", "silent")
    assert puppet.findings() == [("agent.silent", NODE), *before]
    puppet.run(ago=86400)
    assert puppet.state() == "silent"
    puppet.run()
    assert (puppet.host().status, puppet.findings()) == ("healthy", [])
    (agent,) = api.get("/api/v1/agents/").json()["results"]
    assert (agent["host"], agent["kind"]) == (NODE, "puppet")
    assert agent["last_seen"].startswith(f"{puppet.clock.now:%Y-%m-%dT%H:%M:%S}")


def test_time_when_the_server_was_down_does_not_count_but_the_time_before_does(puppet, settings):
    settings.PUPPET_RUN_SECONDS = 100
    puppet.run()
    puppet.wait(150)
    puppet.wait(5000, server_is_down=True)
    puppet.wait(50)
    assert puppet.findings() == []

    puppet.wait(50)

    assert puppet.findings() == [("agent.silent", NODE)]


@pytest.mark.parametrize("step", [-86400, -3600, 3600, 86400])
@pytest.mark.parametrize("node_steps_too", [False, True])
@pytest.mark.one_stack
def test_a_step_of_the_servers_clock_hides_no_failure_or_silence_and_makes_none(puppet, clock, step, node_steps_too):
    puppet.run()
    puppet.wait(INTERVAL / 2)
    clock.step(step)
    puppet.wait(INTERVAL / 2)
    assert puppet.findings() == []

    puppet.run("compile_failure", ago=0 if node_steps_too else step)
    puppet.wait(2 * INTERVAL)
    assert (puppet.findings(), Run.objects.first().state) == ([("run.failed", NODE)], "failed")
    puppet.wait(INTERVAL / 4)
    assert puppet.state() == "silent"


def test_a_node_whose_clock_is_set_back_is_believed_from_its_second_report(puppet):
    puppet.run()
    for _ in range(2):
        puppet.wait(INTERVAL)
        puppet.run("compile_failure", ago=365 * 86400)
    puppet.wait(INTERVAL)
    assert puppet.findings() == [("run.failed", NODE)]
    assert "Check the clocks" in Run.objects.first().warnings[-1]

    puppet.run(ago=365 * 86400)
    assert (puppet.findings(), Run.objects.first().state) == ([], "unchanged")


def test_old_reports_posted_again_in_a_row_clear_nothing(puppet):
    puppet.run("compile_failure")
    for runs_ago in (3, 2, 1):
        puppet.run(ago=runs_ago * INTERVAL)
    assert puppet.findings() == [("run.failed", NODE)]


def test_a_node_whose_report_waits_to_be_read_is_not_silent(puppet):
    puppet.run()
    puppet.wait(INTERVAL)
    puppet.post(puppet.dated())
    puppet.wait(1.5 * INTERVAL)
    assert puppet.findings() == []


def test_a_site_that_falls_silent_is_one_cause_until_it_is_back(puppet):
    def causes():
        return [(group.title, len(group.findings)) for group in grouped(Finding.objects.open())]

    for node in "abc":
        puppet.run(host=node)
        puppet.wait(INTERVAL / 3)
    puppet.wait(1.3 * INTERVAL)
    assert causes() == [("Many Puppet nodes fell silent together: suspect Puppet Server", 3)]

    puppet.run(host="a")
    puppet.wait(INTERVAL / 2)
    assert [count for _, count in causes()] == [2]
    puppet.run(host="b")
    puppet.wait(1.2 * INTERVAL)
    assert "Puppet on c has missed two runs" in Finding.objects.open().get().cause


def test_a_node_outside_its_pinned_environment_is_a_mismatch(puppet, api):
    Environment.objects.create(name="staging")
    puppet.run()
    assert puppet.findings() == []

    api.patch(HOST, {"environment": "staging"})
    puppet.wait()

    assert "last ran in production, but the host belongs in staging" in Finding.objects.open().get().cause
    puppet.run(environment="staging")
    assert puppet.findings() == []
    puppet.run("enc_failure")
    assert puppet.findings() == [("run.failed", NODE)]


@pytest.mark.parametrize("environment", ["staging", "default"])
def test_a_mismatch_comes_and_goes_with_a_rule(puppet, api, environment):
    Environment.objects.get_or_create(name=environment)
    puppet.run()
    puppet.wait()

    rule = api.post("/api/v1/rules/", {"environment": environment, "name": "web*"}).json()
    puppet.wait()
    assert puppet.findings() == [("environment.mismatch", NODE)]
    api.delete(f"/api/v1/rules/{rule['id']}/")
    puppet.wait()
    assert puppet.findings() == []


def test_runs_and_findings_follow_an_alias_there_and_back(puppet, api):
    make_agent("web01")
    body = puppet.dated("compile_failure")
    puppet.send(body)

    for aliases, host in (([NODE], "web01"), ([], NODE)):
        assert api.patch("/api/v1/hosts/web01/", {"aliases": aliases}).status_code == 200
        puppet.wait()
        assert (Run.objects.get().host, puppet.findings()) == (puppet.host(host), [("run.failed", host)])
        puppet.send(body)
        assert Run.objects.count() == 1


def test_retiring_a_host_resolves_its_findings_and_a_new_report_brings_it_back(puppet, api):
    puppet.run("compile_failure")
    api.post(f"{HOST}retire/")
    puppet.wait(3 * INTERVAL)
    assert "retired its host" in Finding.objects.get(state="resolved").resolution
    assert (puppet.findings(), api.get("/api/v1/puppet/nodes/").json()["count"]) == ([], 0)

    puppet.run("compile_failure")
    puppet.wait()

    assert puppet.findings() == [("run.failed", NODE)]


def test_puppet_and_trimtabs_own_agent_on_one_host_are_judged_apart(puppet, site, console):
    def failing():
        return sorted(Finding.objects.open().values_list("source", "kind"))

    (own,) = site.add()
    name, rollout = own.host.name, site.push("one")
    for fixture_name in ("corrective", "corrective", "compile_failure"):
        puppet.run(fixture_name, host=name, environment="prod")
    site.settle()
    own.report([event(change="corrective", path="/srv/demo/app.conf")])
    rollout.refresh_from_db()
    assert (rollout.state, failing()) == ("complete", [("puppet", "run.failed")])

    own.report([event("failed")])
    puppet.run(host=name, environment="prod")

    assert failing() == [("trimtab", "run.failed")]
    assert HostConfig.objects.get().last_run.source == "trimtab"
    page = console.get(f"/hosts/{name}/").context
    (card,) = page["cards"]
    assert [{run.source for run in runs} for runs in (page["runs"], card.summary.runs())] == [{"trimtab"}, {"puppet"}]


def test_old_runs_expire_and_the_last_keeps_its_state_but_not_its_log(puppet, clock):
    puppet.run("compile_failure")
    puppet.run("corrective")
    puppet.run(ago=600)
    clock.advance(31 * 86400)
    puppet.run(host="other")

    expire_runs()

    assert list(Run.objects.filter(host__name=NODE).values_list("state", "logs", "events")) == [("corrective", [], [])]
    assert Run.objects.get(host__name="other").logs


def test_the_page_splits_nodes_by_state_with_noop_apart(puppet, console):
    def look():
        with CaptureQueriesContext(connection) as captured:
            return console.get("/puppet/"), len(captured)

    assert "reporturl = http://puppet:TOKEN@127.0.0.1:8000/api/v1/puppet/reports" in look()[0].text
    puppet.run("mixed", host="mixed")
    queries = look()[1]
    puppet.run("noop_pending", host="drifted")
    puppet.run(host="clean", noop="true")
    puppet.post(fixture("noop_pending").replace("corrective_change: true", "corrective_change: false"))
    tasks.read_reports()

    page, queries_now = look()

    found = {
        (heading, tile.label): [
            node["host"] for node in console.get(f"/api/v1/puppet/nodes/?{tile.query}").json()["results"]
        ]
        for heading, tiles in page.context["split"]
        for tile in tiles
        if tile.count
    }
    assert found == {
        ("Enforcing", "Corrective"): ["mixed"],
        ("In noop", "Pending corrective"): ["drifted"],
        ("In noop", "Pending intentional"): [NODE],
        ("In noop", "Unchanged"): ["clean"],
    }
    assert queries_now == queries


def test_an_error_from_facter_is_a_warning_that_names_it_and_the_fact(puppet):
    said = f"Error while resolving custom fact fact='rack', resolution='<anonymous>': {SECRET}"
    puppet.send(with_log(puppet.dated("unchanged", 0), said, "err", "Facter"))

    finding = Finding.objects.get()
    assert (puppet.state(), finding.kind, finding.severity) == ("unchanged", "run.warning", "warning")
    assert "Facter logged an error for rack," in finding.cause
    assert SECRET not in finding.cause
    puppet.run()
    assert Finding.objects.get().cured


def test_a_run_that_skips_the_failed_resource_cures_nothing(puppet):
    puppet.run("failed_with_skipped")
    skipped = '  "Exec[migrate]": {skipped: true}'
    for _ in range(2):
        puppet.send(puppet.dated("unchanged", 0).replace("\nresource_statuses:", f"\nresource_statuses:\n{skipped}"))
        assert (puppet.state(), puppet.findings()) == ("unchanged", [("run.failed", NODE)])
    puppet.run()
    assert Finding.objects.get().cured


def test_a_failed_compile_is_cured_by_a_new_catalog_even_in_noop_and_not_by_a_cached_one(puppet):
    puppet.run("compile_failure")
    puppet.run(cached_catalog_status="explicitly_requested")
    assert puppet.findings() == [("run.failed", NODE)]
    puppet.run("noop_pending")
    assert Finding.objects.get().cured


@pytest.mark.parametrize(("why", "silent", "tone"), [("", 0, "good"), ("No pulse.", None, "plain")])
def test_the_page_counts_no_node_as_well_while_trimtab_is_blind(puppet, console, monkeypatch, why, silent, tone):
    monkeypatch.setattr(sight, "why_blind", lambda: why)
    puppet.run()
    tiles = {tile.label: tile for tile in console.get("/puppet/").context["split"][0][1]}
    assert (tiles["Silent"].count, tiles["Unchanged"].tone) == (silent, tone)


def test_the_set_up_on_the_page_trusts_the_ca_and_bounds_puppet_servers_wait(console, settings):
    settings.PUBLIC_URL = "https://trimtab.example.org"
    page = console.get("/puppet/").content.decode()
    assert "ssl_trust_store = /" in page
    assert "connect-timeout-milliseconds: 5000, idle-timeout-milliseconds: 15000" in page
