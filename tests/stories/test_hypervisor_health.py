"""The evidence policy with its state in the database, as findings and pages show it."""

from datetime import datetime

from apps.agents.actions import revoke_host
from apps.agents.failure_detector import watch_agents
from apps.agents.models import Agent
from apps.core import clocks
from apps.core.actor import SYSTEM
from apps.core.models import Restore
from apps.findings.models import Finding
from apps.hypervisors.fleet import FleetView
from apps.hypervisors.models import Hypervisor, Instance, SchedulerSettings
from apps.hypervisors.scheduling import schedule_pending
from tests.support.edits import Tab
from tests.support.rows import say_hello
from trimtab_agent.shared import guests

DENIED = "Cannot write to /pool: permission denied."


def denied(order):
    return DENIED if order.wish in (guests.BUILD, guests.CANARY) else ""


def states():
    return {each.name: each.state for each in Hypervisor.objects.all()}


def only_finding(kind):
    finding = Finding.objects.open().get()
    assert finding.kind == kind
    return finding


def test_a_broken_host_is_convicted_by_canaries_and_returns_by_itself(cloud, api, console):
    host = cloud.add("a", "b", "c")
    host.fails = denied
    assert cloud.launch().state == "running"
    assert states() == {"a": "broken", "b": "healthy", "c": "healthy"}
    assert DENIED in only_finding("hypervisor.broken").cause
    evidence = api.get("/api/v1/hypervisors/a/evidence/").json()
    assert (evidence["ejected"], evidence["history"][-1]["penalty"]) == (True, 1)
    assert datetime.fromisoformat(evidence["next_probe"]) > cloud.clock.now
    page = console.get("/hypervisors/a/").text
    assert ("Next probe" in page, "Its penalty over time" in page, "A control canary passed" in page) == (True,) * 3

    cloud.view = FleetView()  # as after a restart of the worker
    assert {str(cloud.launch().hypervisor) for _ in range(3)} == {"b", "c"}
    host.fails = lambda order: ""
    cloud.wait(30)
    assert (set(states().values()), Finding.objects.open().count()) == ({"healthy"}, 0)
    assert str(cloud.launch().hypervisor) == "a"


def test_a_bad_image_is_quarantined_for_its_owner_and_no_host_is_blamed(cloud, api):
    cloud.add(*"abcdef")
    bad = cloud.image("bad", tenant="t")
    for host in cloud.hosts.values():
        host.fails = lambda order: "Image is corrupt." if order.spec and order.spec.image.sha256 == bad.sha256 else ""
    for _ in range(2):
        cloud.launch(image="bad", tenant="t")
        cloud.wait(20)

    assert "keeps failing on hosts that work. Try again after" in cloud.launch(image="bad", tenant="t").reason
    assert (set(states().values()), cloud.launch(tenant="t").state) == ({"healthy"}, "running")
    finding = only_finding("image.quarantined")
    assert (finding.subject, finding.cause.endswith("Image is corrupt.")) == ("t/bad", True)

    assert [each["name"] for each in api.get("/api/v1/images/?state=ready").json()["results"]] == ["debian"]
    assert api.get("/api/v1/images/bad/").json()["state"] == "quarantined"

    api.post(finding.actions[0]["url"])
    cloud.tend()
    assert not Finding.objects.open().exists()
    assert api.get("/api/v1/images/bad/").json()["state"] == "ready"


def test_in_an_outage_requests_wait_and_no_host_is_convicted(cloud):
    cloud.add("a", "b", "c")
    for host in cloud.hosts.values():
        host.fails = denied
    cloud.launch()
    for _ in range(4):
        cloud.wait(10)
    assert only_finding("hypervisor.outage").spans == ["a", "b", "c"]
    assert (Instance.objects.get().state, set(states().values())) == ("pending", {"degraded"})

    for host in cloud.hosts.values():
        host.fails = lambda order: ""
    for _ in range(2):
        cloud.wait(10)
    assert (Instance.objects.get().state, Finding.objects.open().count()) == ("running", 0)


def test_a_canary_that_never_answers_is_called_off(cloud, api):
    host = cloud.add("a", "b")
    host.hangs = True
    assert api.post("/api/v1/hypervisors/a/probe/").status_code == 202
    cloud.settle()
    (canary,) = host.orders()
    cloud.wait(60)
    cloud.wait(60)

    assert (canary.guest in [order.guest for order in host.orders()], states()["a"]) == (False, "broken")


def test_maintenance_takes_a_host_out_and_says_that_its_finding_was_not_cured(cloud, api):
    host = cloud.add("a", "b")
    host.report(capacity=guests.Capacity(8, 8192, 1000, 40))
    cloud.tend()
    assert "over 95% full" in only_finding("hypervisor.degraded").cause

    shown = api.post("/api/v1/hypervisors/a/maintenance/", {"reason": "new disks"}).json()
    assert (shown["state"], shown["reason"].endswith(": new disks")) == ("maintenance", True)
    assert str(cloud.launch().hypervisor) == "b"
    assert Finding.objects.get().resolution == "It was put in maintenance."
    assert api.post("/api/v1/hypervisors/a/probe/").status_code == 409

    api.delete("/api/v1/hypervisors/a/maintenance/")
    cloud.tend()
    assert states()["a"] == "degraded"


def test_an_agent_that_no_longer_reports_on_guests_is_not_taken_for_healthy(cloud, api):
    restarted, revoked = cloud.add("a"), cloud.add("b")
    say_hello(restarted.agent.pk, run=2)
    revoke_host(revoked.agent.host, actor=SYSTEM)
    restarted.hangs = revoked.hangs = True
    cloud.wait(31)
    assert states() == {"a": "broken", "b": "broken"}
    assert "Start it with --libvirt" in Finding.objects.get(host="a").remedy

    assert api.delete("/api/v1/hypervisors/a/").status_code == 204
    cloud.tend()
    assert only_finding("hypervisor.broken").host == "b"


def test_heartbeats_without_reports_do_not_keep_a_host_healthy_or_its_instances_running(cloud):
    host = cloud.add("a")
    cloud.launch()
    host.hangs = True
    cloud.wait(200)
    assert (states(), Instance.objects.get().state) == ({"a": "broken"}, "unknown")

    host.report()
    cloud.tend()
    assert (states(), Instance.objects.get().state) == ({"a": "healthy"}, "running")


def test_a_dead_hypervisors_finding_names_its_instances_and_shares_its_agents_cause(cloud, clock):
    dead = cloud.add("a")
    names = [str(cloud.launch(tenant="t")) for _ in range(6)]
    cloud.add("b", "c", "d")
    clock.advance(60)
    Agent.objects.exclude(pk=dead.agent.pk).update(heard=clocks.listened(), heard_in_step=clocks.listened())
    watch_agents()
    cloud.tend()

    silent, broken = Finding.objects.open().order_by("kind")
    assert (silent.kind, broken.kind, broken.group) == ("agent.silent", "hypervisor.broken", silent.group)
    assert broken.cause.endswith(f"unknown: {', '.join(names[:5])} and 1 more.")
    assert [row["field"] for row in broken.evidence["rows"]] == names


def test_a_hypervisor_is_unknown_from_its_agents_restart_until_it_reports(cloud, api):
    host = cloud.add("a")
    assert api.get("/api/v1/hypervisors/a/").json()["state"] == "healthy"
    say_hello(host.agent.pk, run=2)
    cloud.tend()

    assert api.get("/api/v1/hypervisors/a/").json()["state"] == "unknown"


def test_a_hypervisor_whose_canary_has_failed_is_unknown_until_the_verdict(cloud, api):
    host = cloud.add("a", "b")
    host.fails, cloud.hosts["b"].hangs = denied, True
    api.post("/api/v1/hypervisors/a/probe/")
    cloud.settle()

    assert states() == {"a": "unknown", "b": "healthy"}


def test_a_canary_that_spans_the_servers_absence_proves_nothing(cloud, api, clock):
    host = cloud.add("a", "b")
    api.post("/api/v1/hypervisors/a/probe/")
    cloud.tend()
    clock.advance(119)
    clocks.note_break()
    clock.advance(1)
    cloud.settle()

    assert [each.outcome for each in host.row.attempts.all()] == ["cancelled", "built"]
    assert api.get("/api/v1/hypervisors/a/evidence/").json()["score"] == 0


def test_settings_take_effect_at_once_and_a_bad_one_changes_nothing(cloud, api, api_as, console):
    cloud.add("a", "b")
    url = "/api/v1/scheduler-settings/"
    assert api_as("operator").patch(url, {"strategy": "pack"}).status_code == 403
    assert api.patch(url, {"strategy": "pack"}).json()["strategy"] == "pack"
    assert "cpu_ratio" in api.patch(url, {"strategy": "spread", "cpu_ratio": 0}).text
    assert api.patch(url, {"cpu_ratio": 2}).json()["strategy"] == "pack"
    assert {str(cloud.launch().hypervisor) for _ in range(3)} == {"a"}
    assert api.get("/api/v1/hypervisors/a/").json()["vcpus"] == {"used": 3, "limit": 16, "physical": 8}

    form = Tab(console, "/scheduler-settings/")
    assert (form.data["cpu_ratio"], form.inputs.keys()) == (["2"], api.get(url).json().keys())
    assert "default 4</span>" in form.response.text
    refused = form.send(half_life=0, max_attempts=1.5, patience="nan")
    assert (refused.status, refused.response.context["form"].errors.keys()) == (
        400,
        {"half_life", "max_attempts", "patience"},
    )
    assert form.send(cpu_ratio="", half_life=60).status == 302
    assert SchedulerSettings.row().changed == {"strategy": "pack", "half_life": 60}


def test_a_fleet_in_which_nothing_changes_is_watched_without_the_write_lock(cloud, monkeypatch):
    host = cloud.add("a", "b", "c")
    host.fails = denied
    cloud.launch()
    cloud.tend()
    monkeypatch.setattr("apps.core.changes._lock_index", None)

    cloud.tend()

    assert states() == {"a": "broken", "b": "healthy", "c": "healthy"}


def test_an_instance_that_waits_as_before_takes_no_write_lock(cloud, monkeypatch):
    cloud.add("a")
    cloud.ask()
    Restore.objects.create(backup_taken_at=cloud.clock.now, index=1)
    cloud.schedule()
    monkeypatch.setattr("apps.core.changes._lock_index", None)

    assert schedule_pending(cloud.view)
    assert Instance.objects.get().reason == Restore.why_held()
