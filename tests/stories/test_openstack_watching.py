"""Polls of a stand-in cloud, and the hosts, findings, alerts and pages that come of them."""

import contextlib
import re
import ssl
import subprocess
import sys

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.agents import watched
from apps.agents.actions import retire_host, save_host
from apps.agents.models import Agent, Host
from apps.alerts.models import Delivery, Route
from apps.alerts.planning import plan_alerts
from apps.core import changes, clocks, sight
from apps.core.actor import SYSTEM
from apps.core.resealing import reseal
from apps.findings.groups import grouped
from apps.findings.models import Finding, FindingEvent
from apps.openstack import actions, claims, known_store, polling, recording, tasks
from apps.openstack.models import Cloud, ComputeHost, KnownEntry
from tests.support.nginx import self_signed
from tests.support.openstack_stand_in import CREDENTIAL_ID, SECRET, StandInCloud
from tests.support.rows import as_stored, make_agent
from trimtab_agent.watch.openstack import client, reader

CLOUDS = "/api/v1/openstack/clouds/"
UNOBSERVED = ("source.unobserved", "", "east")
IMAGE = ("image.failing", "", "bad")
SIGN_IN = ("POST", "/identity/v3/auth/tokens")


@pytest.fixture(autouse=True)
def _a_fresh_worker(monkeypatch):
    monkeypatch.setattr(polling, "_memories", {})


@pytest.fixture
def nova():
    with StandInCloud(servers=12) as nova:
        yield nova


@pytest.fixture
def poll(clock, nova):
    watch(nova)

    def run(times=1):
        for _ in range(times):
            clock.advance(10)
            nova.wait(seconds=10)
            for cloud in Cloud.objects.all():
                polling.poll(cloud)
        return open_findings()

    return run


@pytest.fixture
def incident(poll, nova):
    """The findings of three boots of a bad image, which have been reported."""
    found = sorted([IMAGE, *(sidelined(host) for host in nova.incident())])
    assert poll() == found
    return found


def watch(nova, name="east", **fields):
    cloud = Cloud(name=name, **{"auth_url": nova.auth_url, **fields}, application_credential_id=CREDENTIAL_ID)
    actions.save_cloud(cloud, actor=SYSTEM, application_credential_secret=SECRET)
    return cloud


def sidelined(host):
    return ("hypervisor.sidelined", host, host)


def open_findings():
    return sorted(Finding.objects.open().values_list("kind", "host", "subject"))


def ended():
    return {(each.kind, each.subject): each.cured for each in Finding.objects.filter(state="resolved")}


def verdicts():
    return dict(ComputeHost.objects.as_seen_now().values_list("name", "current_verdict"))


def statuses():
    return dict(Host.objects.in_service().with_status().values_list("name", "status"))


def kept_builds():
    return KnownEntry.objects.filter(field="builds").count()


# Findings and alerts


def test_a_sound_cloud_gives_healthy_hosts_and_no_finding(poll, nova, api):
    assert poll(2) == []
    assert statuses() == dict.fromkeys(nova.hosts, "healthy")
    shown = api.get(f"{CLOUDS}east/").json()
    assert (shown["coverage"], shown["hypervisors"]["clear"], shown["progress"]["done"]) == ("observed", 12, True)
    assert [call for call in nova.calls if call[0] != "GET"] == [SIGN_IN]
    assert nova.calls[SIGN_IN] == 1


def test_the_image_leads_one_cause_with_the_hosts_that_it_sidelined(incident, api):
    (group,) = grouped(Finding.objects.open())
    assert (group.lead.kind, group.title) == ("image.failing", "Nova shuns hosts in east for the image bad")
    assert group.lead.remedy.endswith("openstack image set --deactivate bad")
    rows = api.get("/api/v1/openstack/hypervisors/?cloud=east&verdict=sidelined").json()["results"]
    assert [(row["failed_builds"], row["failures"][0]["blame"]) for row in rows] == [(1, "image")] * 9


@pytest.mark.parametrize("apart", [1, 10], ids=["inside the grace period", "long after the alert"])
@pytest.mark.one_stack
def test_boots_with_polls_between_them_send_one_alert_and_one_on_clearing(poll, nova, clock, apart):
    def live(polls):
        for _ in range(polls):
            poll()
            plan_alerts(clock.now)
        return list(Delivery.objects.order_by("id").values_list("reason", flat=True))

    Route.objects.create(name="ops", recipients=["ops@example.org"])
    for first in (0, 3, 6):
        nova.boot(*nova.hosts[first : first + 3], image="bad", status="ERROR")
        live(apart)
    assert (live(8), len(open_findings())) == (["opened"], 10)

    for host in nova.hosts[:9]:
        nova.boot(host, image="bad")
    assert (live(3), open_findings()) == (["opened", "cleared"], [])


@pytest.mark.one_stack
def test_a_broken_host_is_never_called_sidelined_while_nova_tries_the_next(poll, nova):
    server = nova.boot("h03", "h04", status="BUILD")
    assert poll() == []
    nova.change(server, status="ACTIVE", launched=True)
    assert poll() == [("hypervisor.degraded", "h03", "h03")]
    assert Finding.objects.count() == 1


def test_services_that_are_down_and_what_is_stuck_on_them_are_one_cause(poll, nova):
    stuck = nova.boot("h01", status="BUILD")
    nova.down |= {"h01", "h02"}
    nova.wait(minutes=20)
    assert poll() == [("agent.silent", "h01", "h01"), ("agent.silent", "h02", "h02"), ("instance.stuck", "h01", stuck)]
    assert [group.title for group in grouped(Finding.objects.open())] == ["Compute services are down in east"]
    assert statuses()["h01"] == "silent"

    nova.down.remove("h01")
    nova.disabled.add("h02")
    nova.delete(stuck)
    poll()
    assert ended() == {("agent.silent", "h01"): True, ("agent.silent", "h02"): False, ("instance.stuck", stuck): True}


def test_allocations_that_stay_wrong_are_findings_until_they_are_mended(poll, nova):
    leaked, lost = nova.leak("h11"), nova.boot("h10")
    nova.drop(lost)
    assert poll() == []
    assert poll() == [("allocation.leaked", "h11", leaked), ("allocation.missing", "h10", lost)]
    nova.drop(leaked)
    nova.leak("h10", lost)
    assert (poll(), set(ended().values())) == ([], {True})


def test_only_a_success_cures_a_sidelined_host(incident, poll, nova):
    nova.boot("h00")
    nova.disabled.add("h01")
    nova.down.add("h02")
    nova.hosts.remove("h03")
    nova.boot("h04", "h11")
    poll()
    assert ended() == {("hypervisor.sidelined", f"h0{number}"): number == 0 for number in range(5)}
    assert "h03" not in statuses()


def test_a_service_that_gains_nodes_loses_its_verdict_without_a_cure(incident, poll, nova):
    nova.more_nodes = {"metal": "h00"}
    nova.wait(minutes=10)
    poll()
    assert (ended(), verdicts()["h00"]) == ({("hypervisor.sidelined", "h00"): False}, "unknown")


def test_an_image_that_is_merely_no_longer_tried_is_not_cured(incident, poll, nova):
    for host in nova.hosts:
        nova.boot(host)
    assert poll() == [IMAGE]
    nova.wait(hours=2)
    assert (poll(), ended()["image.failing", "bad"]) == ([], False)


# When it cannot see


@pytest.mark.one_stack
def test_an_expired_token_is_replaced_with_no_finding(incident, poll, nova):
    nova.tokens.clear()
    nova.boot("h00")
    assert poll() == [each for each in incident if each != sidelined("h00")]
    assert (Cloud.objects.get().coverage, nova.calls[SIGN_IN]) == ("observed", 2)


@pytest.mark.parametrize(
    ("path", "answer", "words"),
    [
        ("/", 503, "answered 503"),
        ("/", 401, "refused the credential"),
        ("/compute", "hang", "did not answer in time"),
        ("/compute/v2.1/servers", 503, "can be read only in part"),
        ("/compute/v2.1/servers/0", 404, "needs the admin role"),
    ],
)
@pytest.mark.one_stack
def test_a_cloud_that_cannot_be_read_says_so_and_resolves_nothing(
    incident, poll, nova, monkeypatch, path, answer, words
):
    if answer == "hang":
        monkeypatch.setattr(client, "CALL_SECONDS", 0.3)
    nova.boot("h00")
    nova.interfere = lambda request: answer if request.path.startswith(path) else None
    assert poll() == incident
    polling._memories.clear()  # as after a restart
    assert poll() == [*incident, UNOBSERVED]
    assert words in Finding.objects.get(kind="source.unobserved").cause
    assert (ended(), verdicts()["h11"], statuses()["h11"]) == ({}, "unknown", "degraded")

    nova.interfere = None
    monkeypatch.setattr(client, "CALL_SECONDS", 20)
    poll()
    assert ended() == {("source.unobserved", "east"): True, ("hypervisor.sidelined", "h00"): True}
    assert (verdicts()["h11"], statuses()["h11"]) == ("clear", "healthy")


@pytest.mark.one_stack
def test_placement_being_down_keeps_its_findings_and_holds_up_no_others(incident, poll, nova):
    leaked = ("allocation.leaked", "h11", nova.leak("h11"))
    assert leaked in poll(3)
    nova.drop(leaked[2])
    nova.boot("h00")
    nova.interfere = lambda request: 503 if request.path.startswith("/placement") else None
    assert {leaked, UNOBSERVED} <= set(poll(2))
    assert (ended(), statuses()["h10"]) == ({("hypervisor.sidelined", "h00"): True}, "healthy")


@pytest.mark.parametrize("hide", [lambda nova: nova.in_down_cell.add("h00"), lambda nova: nova.hosts.clear()])
@pytest.mark.one_stack
def test_hosts_that_nova_hides_for_a_while_keep_their_findings(incident, poll, nova, hide):
    hosts = list(nova.hosts)
    for key in list(nova.guests):
        nova.delete(key)
    nova.wait(minutes=5)
    poll(2)
    nova.archive()
    hide(nova)
    assert poll(2) == [*incident, UNOBSERVED]
    assert len(statuses()) == 12
    nova.hosts[:], nova.in_down_cell = hosts, set()
    assert poll(2) == incident


@pytest.mark.one_stack
def test_paged_lists_give_the_same_findings(poll, nova):
    nova.page_size = 3
    marked = nova.incident()
    assert poll(2) == sorted([IMAGE, *map(sidelined, marked)])
    assert sorted(verdicts().values()) == ["clear"] * 3 + ["sidelined"] * 9


@pytest.mark.one_stack
def test_a_poll_that_breaks_off_keeps_what_was_known_and_quotes_nothing(incident, poll, monkeypatch, caplog):
    def half_done(_client, known, _limits):
        known.builds.clear()
        raise RuntimeError(SECRET)

    monkeypatch.setattr(reader, "poll", half_done)
    assert poll(2) == [*incident, UNOBSERVED]
    assert "RuntimeError" in Cloud.objects.get().gap
    assert SECRET not in caplog.text + Cloud.objects.get().gap


def test_a_poll_that_never_ends_is_a_finding_and_another_takes_over(incident, poll, clock, monkeypatch):
    started = []
    monkeypatch.setattr(polling._threads, "start", lambda key, work: started.append(work))
    claims.claim(Cloud.objects.get())  # and its worker dies
    clock.advance(polling.STALLED_AFTER + 1)
    polling.start_due_polls()
    assert (open_findings(), started, verdicts()["h11"]) == ([*incident, UNOBSERVED], [], "unknown")

    clock.advance(claims.LEASE)
    polling.start_due_polls()
    started[0]()
    assert open_findings() == incident


def test_polls_that_run_out_of_time_are_a_finding_only_if_that_lasts(poll, nova, clock, monkeypatch):
    poll()
    whole = reader.poll
    monkeypatch.setattr(reader, "poll", lambda client, known, _: whole(client, known, reader.Limits(calls=10)))
    nova.wait(seconds=5)
    for _ in range(30):
        nova.boot("h00")
    assert (poll(2), verdicts()["h00"]) == ([], "unknown")
    clock.advance(recording.LONGEST_BACKLOG)
    assert poll() == [UNOBSERVED]


def test_nothing_reads_as_good_while_trimtab_is_blind(incident, api, monkeypatch):
    monkeypatch.setattr(sight, "why_blind", lambda: "No pulse.")
    assert set(verdicts().values()) == {"sidelined", "unknown"}
    assert api.get(f"{CLOUDS}east/").json()["coverage"] == "unobserved"


# What is kept, and what that costs


def test_attempts_outlive_the_archiving_of_their_servers_and_a_restart(incident, poll, nova):
    for key in list(nova.guests):
        nova.delete(key)
    nova.archive()
    nova.wait(days=2)
    poll(2)
    polling._memories.clear()
    assert poll(2) == incident


def test_kept_attempts_are_bounded(poll, nova):
    for _ in range(3):
        for _ in range(60):
            nova.boot("h00")
            nova.boot("h01", "h02", image="bad", status="ERROR")
            nova.wait(seconds=1)
        poll()
        nova.wait(minutes=5)
        poll()
        assert kept_builds() == 12 + 50
    assert len(ComputeHost.objects.get(name="h01").failures) == 10


def test_what_is_stored_is_what_was_known(poll, nova):
    nova.boot("h00", "h01", name="nul \0 and <b>", image="bad", status="ERROR")
    nova.boot("h02", status="BUILD")
    nova.leak("h03")
    poll(2)
    cloud = Cloud.objects.get()
    assert known_store.joined(known_store.load(cloud)) == polling._memories[cloud.pk].record.known


@pytest.mark.one_stack
def test_a_steady_poll_costs_the_database_the_same_in_a_larger_cloud(clock, monkeypatch):
    def statements(hosts):
        with StandInCloud(hosts, servers=hosts) as nova:
            cloud = watch(nova)
            for boots in (0, 0, 1):
                nova.wait(seconds=100)
                clock.advance(10)
                for _ in range(boots):
                    nova.boot("h01")
                with CaptureQueriesContext(connection) as queries:
                    polling.poll(Cloud.objects.get())
            assert verdicts() == dict.fromkeys(nova.hosts, "clear")
            actions.delete_cloud(cloud, actor=SYSTEM)
        return [(each["sql"].split()[0], each["sql"].count("), (")) for each in queries]

    assert statements(12) == statements(60)


def test_a_quiet_poll_changes_no_finding_and_no_host(incident, poll):
    events, index = FindingEvent.objects.count(), changes.current_index()
    with CaptureQueriesContext(connection) as queries:
        poll(2)
    written = {
        match[1] for each in queries if (match := re.match(r'(?:UPDATE|\w+ INTO|DELETE FROM) "(\w+)', each["sql"]))
    }
    assert written == {"openstack_cloud", "openstack_knownentry"}
    assert (FindingEvent.objects.count(), changes.current_index()) == (events, index)


def test_with_no_cloud_the_job_asks_once_and_does_not_come_back(django_assert_num_queries):
    with django_assert_num_queries(1):
        assert tasks.poll_clouds.run.__wrapped__() is None


@pytest.mark.one_stack
def test_a_server_loads_openstacks_library_only_for_a_poll(tmp_path):
    script = (
        "import sys; from project.commands.processes import set_up; set_up(); import project.urls; "
        "from apps.core import queues; queues.schedule(); "
        "print('apps.openstack.polling' in sys.modules, 'keystoneauth1' in sys.modules)"
    )
    env = {"TRIMTAB_DATA": str(tmp_path), "DJANGO_SETTINGS_MODULE": "project.settings"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True).split() == ["True", "False"]


@pytest.mark.one_stack
def test_no_request_is_made_under_the_write_lock(poll, nova, monkeypatch):
    locked, send = [], client.Session.request
    monkeypatch.setattr(
        client.Session, "request", lambda *a, **k: locked.append(changes._write.get(None)) or send(*a, **k)
    )
    nova.incident()
    poll(2)
    assert set(locked) == {None}


# Several workers


def test_of_two_workers_that_see_a_cloud_due_one_polls_it(poll, nova):
    seen_by_both = Cloud.objects.get()
    polling.poll(seen_by_both)
    nova.calls.clear()
    polling.poll(seen_by_both)
    assert not nova.calls


def test_a_worker_waits_for_the_one_that_polled_last_and_then_goes_on_from_its_work(poll, nova, monkeypatch):
    poll()
    first, cloud = polling._memories, Cloud.objects.get()
    assert polling.is_due(cloud, clocks.uptime() + 10)
    monkeypatch.setattr(polling, "_memories", {})
    assert [polling.is_due(cloud, clocks.uptime() + seconds) for seconds in (10, 30)] == [False, True]

    nova.incident()
    found = poll()
    for key in list(nova.guests):
        nova.delete(key)
    nova.archive()
    monkeypatch.setattr(polling, "_memories", first)
    assert (poll(), len(found)) == (found, 10)


@pytest.mark.parametrize(
    "meanwhile",
    [
        claims.claim,
        lambda cloud: actions.save_cloud(cloud, actor=SYSTEM),
        lambda c: actions.delete_cloud(c, actor=SYSTEM),
    ],
    ids=["taken over", "edited", "removed"],
)
def test_a_poll_that_was_overtaken_stores_nothing(poll, nova, monkeypatch, meanwhile):
    whole = reader.poll
    monkeypatch.setattr(reader, "poll", lambda *arguments: (whole(*arguments), meanwhile(Cloud.objects.get())))
    nova.incident()
    assert (poll(), Host.objects.count(), KnownEntry.objects.count()) == ([], 0, 0)


def test_a_poll_that_dies_between_its_writes_loses_nothing(poll, nova, monkeypatch):
    marked = nova.incident()
    with monkeypatch.context() as patch, contextlib.suppress(SystemExit):
        patch.setattr(recording, "diagnose", lambda *_, **__: sys.exit())
        poll()
    assert (open_findings(), kept_builds() > 0) == ([], True)
    assert poll() == sorted([IMAGE, *map(sidelined, marked)])


# Hosts


def test_a_hypervisor_joins_the_host_of_its_name_or_alias(poll, nova, console):
    watched.attach(Agent.Kind.CONSUL, "H00")
    puppets = watched.attach(Agent.Kind.PUPPET, "h01.example.org").host
    nova.incident()
    poll()
    save_host(puppets, actor=SYSTEM, pin=None, aliases=["h01"])
    found = poll()

    assert {("hypervisor.sidelined", "H00", "h00"), ("hypervisor.sidelined", "h01.example.org", "h01")} <= set(found)
    assert (len(found), len(statuses()), ended()) == (10, 12, {("hypervisor.sidelined", "h01"): False})
    page = console.get("/hosts/h01.example.org/").text
    assert all(words in page for words in ("<dt>Puppet", "<dt>OpenStack", "1 failed build", "fails elsewhere too"))


def test_a_retired_host_comes_back_while_nova_lists_it(incident, poll):
    retire_host(Host.objects.get(name="h00"), actor=SYSTEM)
    assert (poll(), statuses()["h00"]) == (incident, "degraded")


def test_two_clouds_with_the_same_names_and_image_keep_their_findings_apart(incident, poll):
    with StandInCloud(["h00", "h01", "no host <i>"]) as west:
        west.boot(*west.hosts, image="bad", status="ERROR")
        watch(west, "west")
        subjects = [f"west/{host}" for host in west.hosts]
        own = [("image.failing", "", "west/bad"), *(("hypervisor.sidelined", "", each) for each in subjects)]
        assert poll(2) == sorted([*incident, *own])
        west.boot("h00")
        poll()
    assert ended() == {("hypervisor.sidelined", "west/h00"): True}


def test_novas_findings_stay_off_the_page_of_trimtabs_own_hypervisor(cloud, poll, nova, console):
    cloud.add("h00")
    nova.boot("h00", "h01")
    assert poll() == [("hypervisor.degraded", "h00", "h00")]
    cloud.tend()
    assert open_findings() == [("hypervisor.degraded", "h00", "h00")]
    assert "Degraded hypervisor" in console.get("/hosts/h00/").text
    assert "Degraded hypervisor" not in console.get("/hypervisors/h00/").text


# Adding, changing and removing


def test_removing_a_cloud_is_no_recovery(poll, nova, api, clock):
    make_agent("h00")
    Route.objects.create(name="ops", recipients=["ops@example.org"])
    nova.incident()
    poll(8)
    plan_alerts(clock.now)

    assert api.delete(f"{CLOUDS}east/").status_code == 204
    clock.advance(5)
    plan_alerts(clock.now)

    assert list(Delivery.objects.order_by("id").values_list("reason", flat=True)) == ["opened", "ended"]
    assert (open_findings(), set(ended().values()), list(statuses())) == ([], {False}, ["h00"])
    assert not KnownEntry.objects.exists()


@pytest.mark.parametrize("field", ["auth_url", "ca_certificate"])
def test_the_stored_secret_cannot_be_sent_somewhere_new(poll, api, tmp_path, field):
    with StandInCloud() as elsewhere:
        value = elsewhere.auth_url if field == "auth_url" else self_signed(tmp_path)[0].read_text()
        refused = api.patch(f"{CLOUDS}east/", {field: value}, format="json")
        poll()
    assert (refused.status_code, "Enter it again" in refused.text, elsewhere.calls) == (400, True, {})


def test_a_new_address_of_the_same_cloud_keeps_its_builds(incident, poll, nova, api):
    for key in list(nova.guests):
        nova.delete(key)
    nova.archive()
    assert api.patch(f"{CLOUDS}east/", {"region": "Misspelt"}, format="json").status_code == 200
    assert poll(2) == [*incident, UNOBSERVED]
    api.patch(f"{CLOUDS}east/", {"region": "RegionOne"}, format="json")
    assert (poll(), Cloud.objects.get().has_moved) == (incident, False)


def test_the_address_of_another_cloud_starts_afresh_and_cures_nothing(incident, poll, api):
    with StandInCloud(["other"], servers=1) as other:
        api.patch(f"{CLOUDS}east/", other.credential, format="json")
        assert poll() == []
    assert (set(ended().values()), verdicts(), kept_builds()) == ({False}, {"other": "clear"}, 1)


def test_the_secret_is_encrypted_and_follows_a_new_key(poll, api, settings):
    assert SECRET not in str(as_stored(Cloud)) + api.get(CLOUDS).text + api.get("/api/v1/audit/").text
    reseal(key := "k" * 50)
    settings.SECRET_KEY = key
    poll()
    assert Cloud.objects.get().coverage == "observed"


@pytest.mark.one_stack
def test_values_pasted_from_clouds_yaml_work(nova, api):
    pasted = {name: f' "{value}"\n' for name, value in nova.credential.items()}
    pasted["auth_url"] = nova.auth_url.removesuffix("v3")
    assert api.post(CLOUDS, {"name": "east", **pasted}, format="json").status_code == 201
    polling.poll(Cloud.objects.get())
    assert Cloud.objects.get().gap == ""


@pytest.mark.parametrize(
    "bad",
    [
        {"auth_url": "keystone:5000"},
        {"auth_url": "https://admin:hunter2@keystone.invalid/v3"},
        {"auth_url": "https://keystone.invalid/v2.0"},
        {"application_credential_secret": "hunter2\nand more"},
        {"application_credential_secret": '""'},
        {"ca_certificate": "hunter2"},
    ],
)
def test_bad_input_is_refused_by_its_field_and_never_quoted(api, bad):
    sound = {"auth_url": "https://keystone.invalid", "application_credential_id": "1", actions.SECRET: "s"}
    refused = api.post(CLOUDS, {"name": "east", **sound, **bad}, format="json")
    assert (refused.status_code, next(iter(bad)) in refused.text, "hunter2" in refused.text) == (400, True, False)


@pytest.mark.one_stack
def test_a_private_ca_is_trusted_only_if_it_is_given(tmp_path):
    certificate, key = self_signed(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with StandInCloud(1, servers=1, tls=tls) as nova:
        polling.poll(watch(nova, "with", ca_certificate=certificate.read_text()))
        polling.poll(watch(nova, "without"))
    given, withheld = Cloud.objects.all()
    assert (given.coverage, "TLS with Keystone failed" in withheld.gap) == ("observed", True)


# The page


def test_the_page_shows_each_penalty_with_its_builds_as_text(poll, nova, console):
    for _ in range(2):
        nova.boot("h05", "h06", image="bad", name="<img src=x>", status="ERROR")
    poll()
    page = console.get("/openstack/clouds/east/").text
    assert re.findall(r'href="/hosts/(\w+)/"', page)[:3] == ["h05", "h06", "h00"]
    assert (page.count("2 failed builds<"), page.count("&lt;img src=x&gt;”: its image bad")) == (2, 4)
    assert "Nova shuns 128 of 768 vCPUs (17%)" in page


def test_the_page_shows_a_first_reads_progress_and_calls_nothing_clean_early(poll, console, monkeypatch):
    assert "The first poll is under way" in console.get("/openstack/clouds/east/").text
    whole = reader.poll
    monkeypatch.setattr(reader, "poll", lambda client, known, _: whole(client, known, reader.Limits(calls=25)))
    assert poll() == []
    page = console.get("/openstack/clouds/east/").text
    assert re.search(r"cover \d of 12 hosts", page)
    assert '<b>?</b><span class="badge plain">sidelined' in page
    assert poll(5) == []
    assert "First read" not in console.get("/openstack/clouds/east/").text
