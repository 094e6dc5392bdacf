"""Each effect of a host's maintenance, and its end."""

from datetime import timedelta

import pytest

from apps.agents import watched
from apps.agents.failure_detector import watch_agents
from apps.agents.models import Agent, Host
from apps.alerts.actions import save_route
from apps.alerts.models import Delivery, Incident, Notice, Route
from apps.alerts.planning import plan_alerts
from apps.core import clocks
from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry
from apps.environments.models import Rollout
from apps.environments.rollouts import checks
from apps.environments.rollouts.verdicts import verdict_on
from apps.environments.runs import orders
from apps.environments.service_lists import updates
from apps.environments.tasks import tend_service_lists
from apps.findings.actions import acknowledge, report
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.maintenance.actions import end_those_due
from apps.monitoring.metrics import exposition
from apps.services.models import Removal
from apps.services.slices import load_slice
from tests.support.jobs import judge_services
from tests.support.rows import make_agent, make_agents, make_token, observation, report_in_full, service_report
from tests.support.sites import event
from trimtab_agent.shared.catalog import service_topic
from trimtab_agent.shared.services import NODE_MAINTENANCE, Check

HOUR = 3600


def url(host="web-1"):
    return f"/api/v1/hosts/{host}/maintenance/"


@pytest.fixture
def begin(api, clock):
    def begin(host="web-1", seconds=HOUR, reason="new disks"):
        answer = api.post(url(host), {"seconds": seconds, "reason": reason}, format="json")
        assert answer.status_code == 200, answer.text
        return answer.json()

    return begin


@pytest.fixture
def wait(clock):
    """Time passes with no heartbeat, and the jobs have their turns."""
    Route.objects.create(name="ops", recipients=["ops@example.org"], repeat_seconds=None)

    def wait(*spans):
        for seconds in spans:
            clock.advance(seconds)
            end_those_due()
            judge_services()
            plan_alerts(clock.now)

    return wait


@pytest.fixture
def token():
    return make_token('service_prefix "" { policy = "write" }')


def alerts():
    return list(Delivery.objects.order_by("id").values_list("reason", flat=True))


def audited():
    entries = AuditEntry.objects.filter(action__contains="maintenance").order_by("id")
    return list(entries.values_list("action", flat=True))


def node_maintenance(service="web"):
    (node,) = load_slice(service_topic(service)).nodes.values()
    return [(each.check.status, each.check.notes) for each in node.checks if each.check.id == NODE_MAINTENANCE]


def test_it_is_begun_once_extended_and_ended_once(api, clock, begin):
    make_agent()
    first = begin()
    assert (first["status"], first["maintenance"]["reason"]) == ("maintenance", "new disks")
    assert begin() == first

    clock.advance(60)
    longer = begin(seconds=2 * HOUR, reason="")["maintenance"]
    assert longer["until"] > first["maintenance"]["until"]
    assert (longer["since"], longer["reason"]) == (first["maintenance"]["since"], "new disks")
    assert api.get("/api/v1/hosts/?status=maintenance").json()["count"] == 1

    assert [api.delete(url()).status_code for _ in range(2)] == [204, 204]
    assert api.get("/api/v1/hosts/web-1/").json()["maintenance"] is None
    assert audited() == ["host.maintenance", "host.change-maintenance", "host.end-maintenance"]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"reason": "no end"}, "needs an end"),
        ({"seconds": 60, "until": "2100-01-01T00:00:00Z"}, "not both"),
        ({"until": "2001-01-01T00:00:00Z"}, "has passed"),
        ({"until": "2100-01-01T00:00:00Z"}, "at most 366 days"),
        ({"seconds": 60, "reason": "two\nlines"}, "reason"),
    ],
)
def test_a_bad_wish_is_refused_and_changes_nothing(api, body, said):
    make_agent()
    answer = api.post(url(), body, format="json")
    assert (answer.status_code, said in answer.text, Host.objects.get().maintenance) == (400, True, None)


def test_the_catalog_changes_with_the_answer_and_no_report_undoes_that(api, begin, wait, token):
    agent = make_agent()
    digest = report_in_full(agent, service_report("web", token, "passing")).digest
    begin()
    assert node_maintenance() == [("critical", "new disks")]
    assert api.get("/api/v1/services/").json()["results"][0]["maintenance"]["reason"] == "new disks"

    assert report_in_full(agent, service_report("web", token, "passing"), seq=2).digest == digest
    wait(HOUR - 1)
    assert (node_maintenance(), Finding.objects.count()) == ([("critical", "new disks")], 0)

    wait(1)
    assert node_maintenance() == []
    assert AuditEntry.objects.get(action="host.end-maintenance").actor == "Trimtab"


def test_an_agents_own_node_maintenance_outlasts_it_and_holds_nothing_else(api, console, begin, token):
    own = Check(NODE_MAINTENANCE, "Node Maintenance Mode", "maintenance", "critical", notes="by hand")
    report_in_full(make_agent(), service_report("web", token), node_checks=(own,))
    begin()
    assert node_maintenance() == [("critical", "new disks")]

    api.delete(url())
    assert (node_maintenance(), Host.objects.get().maintenance) == ([("critical", "by hand")], None)
    assert "Its agent has taken it out of discovery" in console.get("/hosts/web-1/").text


def test_its_start_is_no_recovery_and_a_check_that_still_fails_alerts_again(begin, wait, token):
    report_in_full(make_agent(), service_report("web", token, "critical"))
    wait(5, 70)
    begin()
    wait(0, 70)
    assert (alerts(), {each.cured for each in Finding.objects.all()}) == (["opened", "ended"], {False})

    wait(HOUR, 70)
    assert alerts() == ["opened", "ended", "opened"]


def test_a_hypervisor_whose_agent_stops_pages_only_after_the_end_and_is_not_offered_retire(api, cloud, begin, wait):
    cloud.add("web-1")
    cloud.launch()
    begin()
    wait(60)
    watch_agents()
    cloud.tend()
    wait(70, 70)
    (finding,) = api.get("/api/v1/findings/?state=open").json()["results"]
    assert (finding["kind"], finding["in_maintenance"], alerts()) == ("agent.silent", True, [])
    assert [each["label"] for each in finding["actions"]] == ["Extend maintenance…"]

    wait(HOUR)
    watch_agents()
    cloud.tend()
    wait(70)
    assert alerts() == ["opened"]
    assert [each.label for each in Finding.objects.get(kind="agent.silent").buttons] == ["Maintenance…", "Retire host"]


@pytest.mark.parametrize("is_mended", [False, True])
@pytest.mark.parametrize("webhook_format", ["trimtab", "pagerduty"])
def test_an_earlier_alert_ends_uncured_and_returns_if_its_fault_outlasts_it(begin, wait, webhook_format, is_mended):
    route = Route.objects.get()
    route.recipients, route.webhook_format = [], webhook_format
    key = {"routing_key": "0" * 32} if webhook_format == "pagerduty" else {}
    save_route(route, actor=SYSTEM, webhook_url="http://receiver.invalid/", **key)
    make_agent()
    report("test", [observation()])
    wait(70)
    acknowledge(Finding.objects.get(), actor=SYSTEM)
    begin()
    wait(5, 70)
    assert (alerts(), Finding.objects.get().is_open, Incident.objects.count()) == (["opened", "ended"], True, 0)
    assert "put in maintenance" in Delivery.objects.get(reason="ended").text

    wait(HOUR, 30)
    assert (len(alerts()), Finding.objects.get().acknowledged_at) == (2, None)
    if is_mended:
        report("test", [])
    wait(40, 70)
    assert alerts()[2:] == ([] if is_mended else ["opened"])


@pytest.mark.parametrize("is_back", [False, True])
def test_a_service_that_is_dropped_in_it_is_a_finding_and_alerts_if_the_end_finds_it_gone(
    api, begin, wait, token, is_back
):
    agent = make_agent()
    report_in_full(agent, service_report("web", token, "passing", file=""))
    begin()
    report_in_full(agent, service_report("web", token, "critical", file=""), seq=2)
    wait(60)
    report_in_full(agent, seq=3)
    wait(5, 70)
    assert ("DeregisterCriticalServiceAfter" in Finding.objects.open().get().cause, alerts()) == (True, [])

    if is_back:
        report_in_full(agent, service_report("web", token, "passing", file=""), seq=4)
    api.delete(url())
    wait(0, 5, 70)
    assert (Finding.objects.get().cured, alerts()) == (is_back, [] if is_back else ["opened"])
    assert not Removal.objects.exists()


def test_it_holds_no_other_hosts_alerts(begin, wait):
    make_agent()
    begin()
    report("test", [observation(), observation(host="web-10"), observation("db", host="", spans=["web-1", "web-2"])])
    wait(70)
    assert alerts() == ["opened", "opened"]
    assert set(Notice.objects.values_list("finding__host", flat=True)) == {"web-10", ""}


def test_hosts_that_fall_silent_in_it_do_not_pass_a_crash_off_as_a_bad_network(clock, begin):
    agents = make_agents(10)
    for agent in agents[:5]:
        begin(agent.host.name)
    clock.advance(60)
    Agent.objects.filter(pk__in=[each.pk for each in agents[6:]]).update(heard_in_step=clocks.listened())
    watch_agents()
    assert Agent.objects.get(host__name="host-5").liveness == "silent"


def test_a_hypervisor_gets_no_instance_until_the_end(api, cloud, begin, wait):
    cloud.add("web-1", vcpus=64, memory_mb=65536)
    cloud.add("small")
    begin()
    assert api.get("/api/v1/hypervisors/web-1/").json()["state"] == "maintenance"
    assert str(cloud.launch().hypervisor) == "small"

    wait(HOUR)
    cloud.wait(1)
    assert (cloud.hosts["web-1"].row.state, str(cloud.launch().hypervisor)) == ("healthy", "web-1")


def test_the_hypervisors_own_route_has_no_end_and_so_holds_nothing_but_placement(api, console, cloud, wait, token):
    agent = cloud.add("web-1", vcpus=64, memory_mb=65536).agent
    cloud.add("small")
    report_in_full(agent, service_report("web", token))
    assert api.post("/api/v1/hypervisors/web-1/maintenance/").json()["state"] == "maintenance"
    assert str(cloud.launch().hypervisor) == "small"

    report("test", [observation()])
    wait(70)
    assert (node_maintenance(), orders.as_sent(agent.host_id).paused, alerts()) == ([], "", ["opened"])
    assert "web-1 is cordoned" in console.get("/hypervisors/web-1/").text


@pytest.mark.parametrize("first", ["hosts", "hypervisors"])
def test_a_cordon_and_a_maintenance_each_outlast_the_other(api, cloud, begin, first):
    cloud.add("web-1")
    begin()
    api.post("/api/v1/hypervisors/web-1/maintenance/")
    states = []
    for route in (first, *{"hosts", "hypervisors"} - {first}):
        api.delete(f"/api/v1/{route}/web-1/maintenance/")
        cloud.wait(1)
        states.append(cloud.hosts["web-1"].row.state)
    assert states == ["maintenance", "healthy"]


@pytest.fixture
def hosts(site):
    site.push("good")
    added = site.add(3)
    site.settle()
    return added


def latest():
    return Rollout.objects.first()


def test_runs_are_held_and_never_overdue_and_one_follows_the_end(api, site, hosts, begin):
    host = hosts[0]
    host.drift(event("pending", "corrective"))
    begin("host-00", 5 * HOUR)
    assert "new disks" in orders.as_sent(host.agent.host_id).paused
    assert api.post("/api/v1/hosts/host-00/run/").status_code == 409
    host.drift(paused=True)
    assert "put in maintenance" in Finding.objects.get().resolution

    site.step(5 * HOUR)
    end_those_due()
    site.tend()
    assert (host.is_due(), Finding.objects.open().filter(host="host-00").count()) == (True, 0)


def test_a_rollout_goes_round_it_and_reaches_it_afterwards(api, console, site, hosts, begin):
    begin("host-00")
    site.push("new")
    site.settle()
    assert (latest().state, site.holding()) == ("complete", ["good", "new", "new"])
    assert verdict_on(latest()).in_maintenance == "host-00"
    assert "In maintenance" in console.get(latest().get_absolute_url()).text

    api.delete(url("host-00"))
    site.settle()
    assert site.holding() == ["new"] * 3


def test_a_first_host_that_goes_into_it_neither_halts_the_rollout_nor_proves_it(site, hosts, begin):
    site.push("new")
    site.step(1)
    begin("host-00")
    Agent.objects.filter(pk=hosts[0].agent.pk).update(liveness="silent")

    assert [site.step() for _ in range(3)] == [0, 1, 1]
    assert latest().state == "complete"


def test_a_rollout_that_only_it_could_prove_stalls_and_then_goes_on(site, begin):
    site.push("good")
    (host,) = site.add()
    site.settle()
    site.push("new")
    host.ask()
    begin("host-00")
    site.step(HOUR)
    assert (latest().state, verdict_on(latest()).verdict) == ("rolling", "unprovable")
    assert checks.with_shown_outcome(latest()).get().shown == "maintenance"

    end_those_due()
    site.tend()
    site.settle()
    assert (latest().state, latest().untried) == ("complete", False)


def test_it_cannot_hide_harm_that_a_revision_has_just_done(site, hosts, begin):
    site.push("bad")
    hosts[0].run()
    report("test", [observation(kind=Kind.CHECK_FAILING, host="host-00")])
    begin("host-00")
    assert latest().state == "halted"


@pytest.mark.parametrize("had_it", [True, False])
def test_a_rollback_waits_for_it_only_if_it_had_the_bad_revision(api, site, hosts, begin, had_it):
    if not had_it:
        begin("host-00")
        site.step()
    site.push("bad")
    site.settle()
    begin("host-00")
    api.post("/api/v1/environments/prod/rollback/")
    site.settle()
    assert (latest().state, "host-00" in latest().reason) == (("rolling", True) if had_it else ("complete", False))


@pytest.mark.parametrize("is_mended", [False, True])
def test_templates_that_keep_its_last_instance_alert_only_a_grace_after_the_end(
    api, site, begin, wait, token, is_mended
):
    def follow(*spans):
        for seconds in spans:
            updates.update([row.pk for row in updates.followed_lists()])
            tend_service_lists()
            wait(seconds)

    def told():
        return Notice.objects.filter(finding__kind=Kind.TEMPLATE_HELD).exists()

    backend = make_agent("web-1", "prod")
    report_in_full(backend, service_report("web", token, "passing"))
    site.push(
        {"site.yaml": b"resources: [{type: file, path: /lb, template: lb}]", "files/lb": b"{{ services('web') }}"}
    )
    site.settle()
    site.add()
    begin()
    report_in_full(backend, service_report("web", token, "critical"), seq=2)
    follow(70, 70)
    held = Finding.objects.open().get(kind=Kind.TEMPLATE_HELD)
    assert ("are in maintenance" in held.cause, alerts()) == (True, [])

    api.delete(url())
    follow(5, 5)
    assert not told()
    report_in_full(backend, service_report("web", token, "passing" if is_mended else "critical"), seq=3)
    follow(70, 70)
    assert told() is not is_mended


def test_the_form_says_what_applies_and_acts_on_what_its_author_saw(console, clock, begin, token):
    report_in_full(make_agent(), service_report("web", token))
    watched.attach(Agent.Kind.OPENSTACK, "web-1")
    page = console.get("/hosts/web-1/maintenance/")
    assert "Services that no other host serves (1): web." in page.text
    assert "compute service set --disable web-1 nova-compute" in page.text
    assert "Puppet" not in page.text.partition("<main")[2]
    typed = page.context["form"].initial | {"reason": "<b>mine</b>"}

    begin(reason="a colleague's")
    refused = console.post("/hosts/web-1/maintenance/", typed)
    assert (refused.status_code, Host.objects.get().maintenance_reason) == (409, "a colleague's")

    typed["about"] = refused.context["form"]["about"].value()
    assert [console.post("/hosts/web-1/maintenance/", typed).status_code for _ in range(2)] == [302, 302]
    assert audited() == ["host.maintenance", "host.change-maintenance"]
    assert "&lt;b&gt;mine&lt;/b&gt;" in console.get("/hosts/web-1/").text


def test_it_shows_wherever_the_host_does(console, cloud, begin, token):
    report_in_full(cloud.add("web-1").agent, service_report("web", token))
    report("test", [observation()])
    begin()
    finding = Finding.objects.get().get_absolute_url()
    service = console.get("/services/").context["page"][0].get_absolute_url()
    for path in ("/hosts/web-1/", "/hypervisors/web-1/", service):
        assert "web-1 is in maintenance: new disks" in console.get(path).text, path
    for path in ("/", "/hosts/", "/agents/", "/hypervisors/", "/services/", "/findings/", finding, "/search/?q=web-1"):
        assert '<span class="badge maintenance">' in console.get(path).text, path
    assert "Held until its host" in console.get(finding).text
    assert 'title="web-1: maintenance"' in console.get("/").text


def test_the_overviews_tiles_and_the_metrics_tell_its_findings_from_the_rest(console, begin):
    make_agent()
    begin()
    report("test", [observation(kind=Kind.AGENT_SILENT, host=host) for host in ("web-1", "web-2", "web-3")])
    assert {tile.label: tile.count for tile in console.get("/").context["tiles"]}["Silent agents"] == 2
    assert b'in_maintenance{kind="agent.silent",severity="critical"} 1.0' in exposition()


def test_the_metrics_count_a_finding_that_spans_hosts_once_all_of_them_are_in_it(begin):
    make_agent(), make_agent("web-2")
    begin(), begin("web-2")
    spans = {"one": ["web-1"], "both": ["web-1", "web-2"], "part": ["web-1", "web-3"], "none": []}
    report("test", [observation(name, Kind.SERVICE_DOWN, host="", spans=hosts) for name, hosts in spans.items()])
    assert b'in_maintenance{kind="service.down",severity="critical"} 2.0' in exposition()
    assert b'findings_open{kind="service.down",severity="critical"} 4.0' in exposition()


def test_a_silenced_host_says_so_on_its_page(api, console, clock):
    make_agent(), make_agent("db-1")
    silence = {
        "host": "web-*",
        "reason": "noisy switch",
        "starts_at": clock.now,
        "ends_at": clock.now + timedelta(hours=1),
    }
    api.post("/api/v1/silences/", silence, format="json")
    assert ["noisy switch" in console.get(f"/hosts/{name}/").text for name in ("web-1", "db-1")] == [True, False]


def test_a_watched_host_that_leaves_in_it_stays_until_its_end(begin, wait):
    agent = watched.attach(Agent.Kind.CONSUL, "web-1")
    begin()
    watched.detach(Agent.objects.get(pk=agent.pk), "It left Consul.")
    assert Host.objects.in_service().get().maintenance

    wait(HOUR)
    assert not Host.objects.in_service().exists()


def test_it_does_not_pass_to_the_next_host_of_its_name(api, begin, wait):
    make_agent()
    begin()
    api.post("/api/v1/hosts/web-1/retire/")
    make_agent()
    report("test", [observation()])
    wait(70)
    assert alerts() == ["opened"]
