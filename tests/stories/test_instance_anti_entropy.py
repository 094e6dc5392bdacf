import re
from uuid import uuid4

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.agents.actions import retire_host
from apps.agents.models import Agent
from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry, Pulse
from apps.core.pulses import WEB
from apps.findings.models import Finding
from apps.hypervisors import deadlines, evidence_store
from apps.hypervisors.actions.instances import delete_instance, start_instance, stop_instance
from apps.hypervisors.anti_entropy import reconcile
from apps.hypervisors.models import Attempt, Instance, Order, SchedulerSettings
from trimtab_agent.shared import guests


def open_findings():
    return sorted(Finding.objects.open().values_list("kind", "host", "subject"))


def plant(host, name, **fields):
    guest = guests.Guest(uuid4(), name, "running", 1, 7680, 1, **fields)
    host.guests[guest.id] = guest
    host.report()
    return guest


@pytest.fixture
def host(cloud):
    return cloud.add("a")


@pytest.fixture
def instance(cloud, host):
    return cloud.launch(name="db")


def test_a_guest_that_trimtab_did_not_make_counts_against_capacity_and_cannot_be_deleted(cloud, host, api):
    theirs = plant(host, "theirs")

    assert "the most free is 512 MiB" in cloud.launch().reason
    assert api.get("/api/v1/hypervisors/a/").json()["other_guests"][0]["name"] == "theirs"
    assert api.delete(f"/api/v1/hypervisors/a/strays/{theirs.id}/").status_code == 409
    assert (host.orders(), open_findings()) == ((), [])


def test_a_stray_that_has_run_stays_until_it_is_deleted_by_hand(cloud, host, api):
    plant(host, "never-ran", ours=True)
    stray = plant(host, "has-run", ours=True, has_run=True)
    cloud.wait(86400)
    assert (list(host.guests), open_findings()) == ([stray.id], [("instance.stray", "a", f"has-run ({stray.id})")])

    assert api.delete(Finding.objects.open().get().actions[0]["url"]).status_code == 202
    cloud.settle()
    assert (host.guests, open_findings()) == ({}, [])


def test_a_build_that_the_database_gave_up_but_that_has_run_becomes_a_stray(cloud, host):
    """As after a restore from a backup that was made in mid-build."""
    instance = cloud.ask(name="db")
    cloud.schedule()
    (result,) = host.carry_out()
    host.change(result.guest, power="running", has_run=True)
    delete_instance(instance, actor=SYSTEM)
    cloud.settle()

    assert (list(host.guests), open_findings()) == ([result.guest], [("instance.stray", "a", f"db ({result.guest})")])
    assert not Attempt.objects.claiming().exists()


@pytest.mark.parametrize(
    ("seen", "state", "words"),
    [
        ({"power": "off", "why_off": "crashed"}, "lost", "It crashed"),
        ({"power": "off", "why_off": "destroyed"}, "lost", "powered off outside Trimtab"),
        ({"power": "paused"}, "lost", "It is paused"),
        ({"power": "off", "why_off": "shutdown"}, "stopped", "Its own system shut it down"),
    ],
)
def test_a_guest_that_stops_by_itself_is_shown_with_the_cause_and_can_be_started(
    cloud, host, instance, seen, state, words
):
    (guest,) = host.guests
    host.change(guest, **seen)
    host.report()
    host.change(guest, why_off="")  # as after a restart of libvirtd
    host.report()
    instance.refresh_from_db()
    assert (instance.state, words in instance.reason) == (state, True)
    assert open_findings() == ([("instance.lost", "a", "default/db")] if state == "lost" else [])

    start_instance(instance, actor=SYSTEM)
    assert len(open_findings()) == (state == "lost")  # asking cures nothing yet
    cloud.settle()
    assert (Instance.objects.get().state, open_findings()) == ("running", [])


def test_a_missing_guest_is_lost_and_stays_so_while_libvirt_cannot_be_read(cloud, host, instance, api):
    host.guests.clear()
    host.report()
    assert (Instance.objects.get().state, open_findings()) == ("lost", [("instance.lost", "a", "default/db")])
    assert api.post(f"/api/v1/instances/{instance.pk}/start/").status_code == 409

    host.report(problem="libvirt does not answer.")
    assert (Instance.objects.get().state, len(open_findings())) == ("unknown", 1)

    host.report()
    api.delete(Finding.objects.get().actions[0]["url"])
    cloud.settle()
    assert (Instance.objects.get().state, open_findings(), Attempt.objects.claiming().count()) == ("deleted", [], 0)


def test_libvirt_being_away_loses_no_instance(cloud, host, instance):
    host.report(problem="libvirt does not answer.", guests=())
    cloud.tend()

    assert (Instance.objects.get().state, open_findings()) == ("unknown", [("hypervisor.broken", "a", "a")])


def test_a_stopped_guest_that_is_started_by_hand_is_reported(cloud, host, instance):
    stop_instance(instance, actor=SYSTEM)
    cloud.settle()
    assert Instance.objects.get().state == "stopped"

    host.change(*host.guests, power="running")
    host.report()
    assert (Instance.objects.get().state, open_findings()) == ("running", [("instance.stray", "a", "default/db")])


def test_an_order_that_fails_is_reported_and_tried_again(cloud, host, instance):
    host.fails = lambda order: "The disk is busy."
    delete_instance(instance, actor=SYSTEM)
    cloud.settle()
    assert Finding.objects.open().get().cause.endswith("The order to delete it keeps failing: The disk is busy.")

    host.fails = lambda order: ""
    cloud.wait(15)
    assert (Instance.objects.get().state, open_findings()) == ("deleted", [])


@pytest.mark.parametrize("built", [True, False])
def test_an_order_that_a_reporting_agent_never_answers_is_a_finding(cloud, host, built):
    instance = cloud.launch() if built else cloud.ask()
    cloud.schedule()
    delete_instance(instance, actor=SYSTEM)
    cloud.clock.advance(400)
    host.report()
    cloud.tend()
    assert "has not carried it out in five minutes" in Finding.objects.open().get().cause

    cloud.settle()
    assert open_findings() == []


def test_an_order_that_waits_for_a_stopped_agent_takes_no_lock(cloud, host, instance):
    delete_instance(instance, actor=SYSTEM)
    Agent.objects.update(session="")
    cloud.clock.advance(400)

    with CaptureQueriesContext(connection) as queries:
        deadlines.chase_orders()

    assert Order.objects.get().error == ""
    assert [each["sql"] for each in queries if "key_fingerprint" in each["sql"]] == []


def test_a_build_is_locked_once_when_it_stalls_and_not_at_each_turn(cloud, host):
    cloud.ask()
    cloud.schedule()
    cloud.clock.advance(SchedulerSettings.current().build_stall + 30)

    with CaptureQueriesContext(connection) as queries:
        for _ in range(3):
            deadlines.chase_builds()

    assert Attempt.objects.exclude(instance=None).get().stalled
    assert sum(each["sql"].startswith("SELECT value, key_fingerprint") for each in queries) == 1


def test_a_leaked_claim_is_freed_and_that_is_on_record(cloud, host):
    instance = cloud.ask()
    cloud.schedule()
    delete_instance(instance, actor=SYSTEM)
    Order.objects.all().delete()

    host.report()
    cloud.settle()

    assert (Attempt.objects.claiming().count(), AuditEntry.objects.first().action) == (0, "claim.free")


def test_retiring_a_host_frees_its_claims_and_its_instances_are_lost_until_deleted(cloud, host, instance):
    building = cloud.ask()
    cloud.schedule()
    cloud.add("b")
    host.hangs = True
    retire_host(host.agent.host, actor=SYSTEM)
    cloud.tend()
    cloud.settle()

    assert [str(each.hypervisor) for each in Attempt.objects.claiming()] == ["b"]
    assert Instance.objects.get(pk=building.pk).state == "running"
    assert open_findings() == [("instance.lost", "", "default/db")]
    delete_instance(instance, actor=SYSTEM)
    assert (instance.state, open_findings()) == ("deleted", [])


def test_deleting_an_instance_of_a_retired_host_says_what_remains(cloud, host, instance, api, console):
    (guest,) = host.guests
    other = cloud.launch()
    retire_host(host.agent.host, actor=SYSTEM)
    cloud.tend()
    remains = f"the guest {guest} may still run there, with its disk in /pool/guests/{guest}."
    finding = Finding.objects.open().get(subject="default/db")
    assert remains in finding.cause
    assert "and its disk, for good" not in console.get(instance.get_absolute_url()).text + str(finding.actions)

    answer = api.delete(finding.actions[0]["url"]).json()

    finding.refresh_from_db()
    assert (answer["state"], remains in answer["reason"], remains in finding.resolution) == ("deleted", True, True)
    assert remains in console.get(instance.get_absolute_url()).text
    assert remains in str(AuditEntry.objects.filter(action="instance.delete").values().get())
    assert console.post("/instances/", {"action": "Delete", "row": other.pk}).json() == {
        "detail": "Delete: guest and disk remain on a retired host for 1."
    }


@pytest.mark.parametrize(
    ("failure", "words"),
    [("no-boot-device", "nothing to boot"), ("kernel-panic", "panicked"), ("newer-word", "has failed: newer-word")],
)
def test_a_guest_whose_boot_has_ended_is_unbootable_until_it_boots(cloud, host, instance, api, failure, words):
    url = f"/api/v1/instances/{instance.pk}/"
    host.change(*host.guests, boot_failure=failure)
    host.report()
    assert (api.get(url).json()["state"], words in api.get(url).json()["reason"]) == ("unbootable", True)
    assert open_findings() == [("instance.unbootable", "a", "default/db")]

    assert api.post(f"{url}reboot/", {"force": True}).status_code == 202
    assert len(open_findings()) == 1  # asking cures nothing yet
    host.change(*host.guests, boot_failure="")
    cloud.settle()
    assert (api.get(url).json()["state"], open_findings(), Finding.objects.get().resolution) == ("running", [], "")


def test_stopping_an_unbootable_instance_is_no_cure(cloud, host, instance):
    host.change(*host.guests, boot_failure="boot-loader")
    host.report()
    stop_instance(instance, actor=SYSTEM)
    cloud.settle()

    finding = Finding.objects.get()
    assert (finding.resolution, finding.ended_deliberately) == ("The instance is now stopped.", True)


def test_while_trimtab_is_blind_nothing_reads_running_or_healthy(cloud, host, instance, api, console):
    def listed(route):
        return [row["state"] for row in api.get(f"/api/v1/{route}").json()["results"]]

    pages = ["/instances/", instance.get_absolute_url(), "/hypervisors/", "/hypervisors/a/", "/hosts/a/"]
    pages.append("/search/?q=db")
    green = re.compile(r'badge good">(running|healthy)<')
    assert all(green.search(console.get(page).text) for page in pages)
    assert (listed("instances/?state=running"), listed("instances/?state=unknown")) == (["running"], [])

    Pulse.objects.filter(process=WEB).delete()

    assert [page for page in pages if green.search(console.get(page).text)] == []
    assert listed("instances/?state=unknown") == listed("hypervisors/?state=unknown") == ["unknown"]
    assert listed("instances/?state=running") == listed("hypervisors/?state=healthy") == []
    assert api.get(f"/api/v1/instances/{instance.pk}/").json()["reason"].endswith("It was last known as running.")


def test_more_guests_cost_a_reconciliation_no_more_queries(cloud, host, instance):
    def queries():
        with CaptureQueriesContext(connection) as made:
            reconcile(host.row)
        return len(made)

    with_one = queries()
    assert {cloud.launch().state for _ in range(3)} == {"running"}
    assert queries() == with_one


def test_an_image_counts_as_having_booted_on_a_host_only_until_all_its_guests_there_fail_to(cloud, host, instance):
    cloud.launch()
    key, booted_on = instance.image.evidence_key, []
    for guest in host.guests:
        host.change(guest, boot_failure=guests.NO_BOOT_DEVICE)
        host.report()
        booted_on.append(evidence_store.load_images([key], {}).booted_on(key))

    assert booted_on == [("a",), ()]
