"""The reader and the diagnosis, against the stand-in."""

import msgspec
import pytest
from aiohttp import web

from tests.support.openstack_stand_in import CREDENTIAL_ID, SECRET, StandInCloud
from trimtab_agent.watch.openstack.client import Client, credential_session
from trimtab_agent.watch.openstack.diagnosis import diagnose
from trimtab_agent.watch.openstack.known import Known, progress
from trimtab_agent.watch.openstack.reader import Limits, poll

ABORTED = "Build of instance aborted"


class Watcher:
    """Polls as the server does, and stores what it knows between polls."""

    def __init__(self, cloud):
        self.cloud, self.known = cloud, Known()
        self.client = Client(credential_session(cloud.auth_url, CREDENTIAL_ID, SECRET))

    def poll(self, **limits):
        self.cloud.wait(seconds=30)
        poll(self.client, self.known, Limits(**limits))
        self.known = msgspec.json.decode(msgspec.json.encode(self.known), type=Known)
        return diagnose(self.known)

    def poll_twice(self):
        self.poll()
        return self.poll()


@pytest.fixture
def cloud():
    with StandInCloud() as cloud:
        yield cloud


@pytest.fixture
def watcher(cloud):
    return Watcher(cloud)


def subjects(diagnosis, kind):
    return {each.subject for each in diagnosis.findings if each.kind == kind}


def summary(diagnosis):
    return {(each.kind, each.subject, each.probable) for each in diagnosis.findings}


def when(part, answer):
    return lambda request: answer if part in request.path else None


# Blame


def test_a_bad_image_is_the_one_cause_of_all_that_it_sidelined(cloud, watcher):
    marked = cloud.incident()

    diagnosis = watcher.poll()

    assert summary(diagnosis) == {
        ("image.failing", "bad", False),
        *(("hypervisor.sidelined", h, False) for h in marked),
    }
    assert {each.shared_cause for each in diagnosis.findings} == {"image:bad"}
    assert (diagnosis.sidelined.hosts, diagnosis.sidelined.vcpus, diagnosis.capacity.vcpus) == (9, 9 * 64, 12 * 64)


def test_one_failed_request_only_probably_convicts_its_image(cloud, watcher):
    cloud.boot("h00", "h01", "h02", image="bad", status="ERROR")

    assert ("image.failing", "bad", True) in summary(watcher.poll())


def test_an_image_that_used_to_boot_is_only_suspected_and_not_withdrawn(cloud, watcher):
    cloud.boot("h11", image="popular")
    cloud.incident(image="popular")

    image = watcher.poll().findings[0]

    assert (image.kind, image.probable) == ("image.failing", True)
    assert image.command == f"openstack server show -c fault {list(cloud.guests)[-1]}"


@pytest.mark.parametrize("images", ["aa", "ab"], ids=["an image", "an outage"])
@pytest.mark.parametrize(
    ("deleted", "command"), [(0, "show -c fault {1}"), (1, "show -c fault {0}"), (2, "event list {1}")]
)
def test_a_fault_is_read_from_a_server_that_still_has_one(cloud, watcher, images, deleted, command):
    for image in images:
        cloud.boot("h11", image=image)
    failed = [cloud.boot("h00", "h01", image=image, status="ERROR") for image in images]
    for server in failed[2 - deleted :]:
        cloud.delete(server)

    assert watcher.poll().findings[0].command == f"openstack server {command.format(*failed)}"


def test_a_leak_names_the_plugin_that_its_command_needs(cloud, watcher):
    cloud.leak("h00")
    watcher.poll()
    cloud.wait(minutes=1)

    assert "osc-placement" in watcher.poll().findings[0].remedy


def test_hosts_stay_sidelined_after_the_image_is_repaired(cloud, watcher):
    marked = cloud.incident()
    watcher.poll()
    cloud.boot("h11", image="bad")

    assert summary(watcher.poll_twice()) == {("hypervisor.sidelined", host, False) for host in marked}


def test_an_image_is_forgotten_an_hour_after_it_failed_once_no_host_pays_for_it(cloud, watcher):
    for host in cloud.incident():
        cloud.boot(host)
    assert summary(watcher.poll()) == {("image.failing", "bad", False)}

    cloud.wait(hours=1)

    assert watcher.poll().findings == []


def test_a_host_is_probably_failing_after_one_build_and_broken_after_two(cloud, watcher):
    cloud.boot("h03", "h04")
    assert summary(watcher.poll()) == {("hypervisor.degraded", "h03", True)}

    cloud.boot("h03", "h05")
    assert summary(watcher.poll()) == {("hypervisor.broken", "h03", False)}

    cloud.boot("h03")
    assert watcher.poll().findings == []


def test_attempts_within_one_second_keep_their_order(cloud, watcher):
    cloud.tick *= 0
    cloud.boot("h03", "h04")

    assert summary(watcher.poll()) == {("hypervisor.degraded", "h03", True)}


def test_a_sound_image_is_not_blamed_for_landing_on_broken_hosts(cloud, watcher):
    cloud.boot("h00", "h01", "h02")
    cloud.boot("h00", "h01", image="other", status="ERROR")

    assert {each.kind for each in watcher.poll().findings} == {"hypervisor.degraded"}


def test_no_host_is_judged_by_a_build_that_is_still_being_retried(cloud, watcher):
    server = cloud.boot("h03", "h04", status="BUILD")
    during = watcher.poll()
    cloud.wait(minutes=5)
    watcher.poll()
    cloud.change(server, status="ACTIVE", launched=True)

    assert (during.findings, during.coverage) == ([], "partial")
    assert summary(watcher.poll()) == {("hypervisor.degraded", "h03", True)}


def test_a_pinned_failure_convicts_the_host_once_its_image_boots_elsewhere(cloud, watcher):
    cloud.incident()
    for host in ("h00", "h01"):
        cloud.boot(host, status="ERROR")
        assert host not in subjects(watcher.poll(), "hypervisor.degraded")
        cloud.boot("h11")
        cloud.wait(minutes=5)
        watcher.poll()

    assert subjects(watcher.poll(), "hypervisor.degraded") == {"h00", "h01"}


@pytest.mark.parametrize(("project", "kind"), [("alpha", "hypervisor.degraded"), ("beta", "hypervisor.sidelined")])
def test_a_failure_whose_fault_was_deleted_needs_its_owners_success(cloud, watcher, project, kind):
    cloud.delete(cloud.boot("h00", status="ERROR"))
    cloud.boot("h11", project=project)

    assert summary(watcher.poll()) == {(kind, "h00", True)}


def test_pinned_failures_of_one_image_on_two_hosts_convict_neither(cloud, watcher):
    cloud.boot("h00", status="ERROR")
    cloud.boot("h01", status="ERROR")
    cloud.boot("h11")

    assert summary(watcher.poll()) == {("hypervisor.sidelined", "h00", True), ("hypervisor.sidelined", "h01", True)}


def test_aborted_builds_convict_a_host_only_when_several_projects_suffer_them(cloud, watcher):
    cloud.boot("h11")
    cloud.boot("h00", status="ERROR", fault=ABORTED)
    cloud.boot("h00", status="ERROR", fault=ABORTED)
    assert summary(watcher.poll()) == {("hypervisor.sidelined", "h00", True)}

    cloud.boot("h00", status="ERROR", fault=ABORTED, project="beta")
    assert summary(watcher.poll()) == {("hypervisor.broken", "h00", False)}


@pytest.mark.parametrize("deleted", [False, True])
@pytest.mark.parametrize(("images", "apart"), [("aaaa", 60), ("abcd", 1)], ids=["a repaired image", "an outage"])
def test_builds_that_were_aborted_all_over_convict_no_host_afterwards(cloud, watcher, images, apart, deleted):
    for image, host, project in zip(images, ["h00", "h01"] * 2, ["alpha", "alpha", "beta", "beta"], strict=True):
        server = cloud.boot(host, image=image, project=project, status="ERROR", fault=ABORTED)
        if deleted:
            cloud.delete(server)
        cloud.wait(minutes=apart)
    for image in images:
        cloud.boot("h11", image=image)
    assert summary(watcher.poll()) == {("hypervisor.sidelined", "h00", True), ("hypervisor.sidelined", "h01", True)}

    cloud.boot("h01")
    cloud.wait(hours=2)

    assert summary(watcher.poll_twice()) == {("hypervisor.sidelined", "h00", True)}


def test_a_delete_in_mid_build_sidelines_the_host_and_blames_no_image(cloud, watcher):
    for host in ("h00", "h01"):
        server = cloud.boot(host)
        cloud.delete(server)
        cloud.change(server, deleted_at=cloud.guests[server].created)

    diagnosis = watcher.poll()

    assert summary(diagnosis) == {("hypervisor.sidelined", "h00", False), ("hypervisor.sidelined", "h01", False)}
    assert "deleted in mid-build" in diagnosis.findings[0].cause


def test_sound_images_that_all_stop_booting_are_an_outage(cloud, watcher):
    cloud.boot("h10", image="one")
    cloud.boot("h11", image="two")
    cloud.boot("h00", "h01", image="one", status="ERROR")
    cloud.boot("h02", "h03", image="two", status="ERROR")

    diagnosis = watcher.poll()

    assert {each.kind for each in diagnosis.findings} == {"hypervisor.outage", "hypervisor.sidelined"}
    assert {each.shared_cause for each in diagnosis.findings} == {"outage"}


def test_a_service_that_came_back_may_have_lost_its_counter(cloud, watcher):
    cloud.incident()
    cloud.down = {"h00", "h01"}
    cloud.disabled = {"h01"}
    assert {(each.kind, each.host) for each in watcher.poll().findings if each.host < "h02" and each.host} == {
        ("agent.silent", "h00")
    }

    cloud.down = set()

    assert ("hypervisor.sidelined", "h00", True) in summary(watcher.poll())


def test_attempts_outlast_the_archiving_of_their_servers(cloud, watcher):
    cloud.incident()
    before = watcher.poll()
    for server in list(cloud.guests):
        cloud.delete(server)
    cloud.archive()
    cloud.wait(days=3)

    assert watcher.poll_twice().findings == before.findings != []


def test_hosts_that_get_no_builds_while_others_do_are_not_called_clean(cloud, watcher):
    for _ in range(60):
        cloud.boot("h11")

    diagnosis = watcher.poll()

    assert (diagnosis.findings, diagnosis.coverage) == ([], "partial")
    assert "none on record for h00, h01, h02, h03, h04 and 6 more" in diagnosis.why


def test_a_failure_on_one_of_ironics_nodes_is_not_held_against_them_all(cloud, watcher):
    cloud.more_nodes = {"metal": "h00"}
    cloud.boot("h00", "h01")

    diagnosis = watcher.poll()

    assert (diagnosis.findings, diagnosis.verdicts["h00"].status, diagnosis.coverage) == ([], "unknown", "partial")
    assert "which of the nodes of h00" in diagnosis.why


# Allocations and stuck servers


def test_a_mismatch_counts_on_the_second_look_and_ends_when_cured(cloud, watcher):
    leak, dropped, moved = cloud.leak("h00"), cloud.boot("h01"), cloud.boot("h02")
    cloud.drop(dropped)
    cloud.leak("h03", moved)
    first, second = watcher.poll(), watcher.poll()
    cloud.drop(leak)
    cloud.leak("h01", dropped)
    del cloud.allocations["h03"][moved]

    assert (first.findings, first.coverage) == ([], "partial")
    assert (subjects(second, "allocation.leaked"), subjects(second, "allocation.missing")) == ({leak, moved}, {dropped})
    assert " unset --provider=" in next(each.command for each in second.findings if each.subject == moved)
    assert watcher.poll().findings == []


def test_work_under_way_is_no_mismatch(cloud, watcher):
    cloud.leak("h00", cloud.boot(status="BUILD"))
    cloud.migrate(cloud.boot("h01"), "h02")
    cloud.migrate(cloud.boot("h03"), "h04", "running", "live-migration")
    cloud.migrate(cloud.boot("h05"), "h06", "done", "evacuation")
    cloud.change(deleting := cloud.boot("h07"), task="deleting")
    cloud.drop(deleting)

    diagnosis = watcher.poll_twice()

    assert (diagnosis.findings, diagnosis.coverage) == ([], "observed")


def test_a_stale_name_of_a_servers_host_or_node_makes_no_leak_and_hides_no_loss(cloud, watcher):
    cloud.more_nodes = {"metal": "h00"}
    taken_over, renamed = cloud.boot("h01"), cloud.boot("h02")
    for server, node in ((taken_over, "metal"), (renamed, "h02.example.org")):
        cloud.change(server, node=node)
        cloud.drop(server)
    cloud.leak("metal", taken_over)
    cloud.more_nodes["other metal"] = "h01"

    assert summary(watcher.poll_twice()) == {("allocation.missing", renamed, False)}


def test_the_allocation_of_a_migration_that_has_ended_is_a_leak(cloud, watcher):
    migration = cloud.migrate(cloud.boot("h01"), "h02", "error")

    assert subjects(watcher.poll_twice(), "allocation.leaked") == {migration["uuid"]}


def test_a_server_sent_to_a_dead_host_shares_its_cause(cloud, watcher):
    cloud.down = {"h04"}
    cloud.leak("h04", server := cloud.boot(status="BUILD"))
    assert subjects(watcher.poll(), "instance.stuck") == set()
    cloud.wait(minutes=15)

    found = {(each.kind, each.subject, each.shared_cause) for each in watcher.poll_twice().findings}

    assert found == {("agent.silent", "h04", "host:h04"), ("instance.stuck", server, "host:h04")}


def test_a_stuck_server_stays_stuck_while_its_delete_hangs_too(cloud, watcher):
    server = cloud.boot("h04", status="BUILD")
    cloud.wait(minutes=20)
    watcher.poll()

    cloud.change(server, task="deleting")

    assert subjects(watcher.poll(), "instance.stuck") == {server}


# An API that misbehaves


@pytest.fixture
def troubled(cloud, watcher):
    """The findings of a cloud with one fault of each sort."""
    cloud.incident()
    cloud.leak("h10")
    cloud.change(cloud.boot("h11"), task="deleting")
    cloud.wait(minutes=20)
    findings = watcher.poll_twice().findings
    assert len(findings) == 12
    return findings


def test_an_expired_token_is_replaced(cloud, watcher, troubled):
    cloud.tokens.clear()

    diagnosis = watcher.poll()

    assert (diagnosis.findings, diagnosis.coverage) == (troubled, "observed")


def test_a_single_503_is_tried_again(cloud, watcher):
    answers = iter([503])
    cloud.interfere = lambda request: next(answers, None) if "os-services" in request.path else None

    assert watcher.poll().coverage == "observed"


@pytest.mark.parametrize(
    ("path", "answer", "coverage", "why", "kind"),
    [
        ("/compute", 503, "unobserved", "Nova answered 503", "hypervisor.sidelined"),
        ("/compute", "hang", "unobserved", "Nova did not answer in time", "agent.silent"),
        ("/", 401, "unobserved", "refused the credential (401)", "image.failing"),
        ("/placement", "hang", "partial", "Placement did not answer in time", "allocation.leaked"),
        ("/placement", 200, "partial", "not understood", "allocation.leaked"),
        ("/servers", 500, "partial", "Nova answered 500", "instance.stuck"),
    ],
)
def test_a_failing_api_is_named_and_resolves_nothing(cloud, watcher, troubled, path, answer, coverage, why, kind):
    cloud.interfere = when(path, answer)
    watcher.client.session.timeout = (20, 1) if answer == "hang" else 20

    diagnosis = watcher.poll()

    assert [each.subject for each in diagnosis.findings] == [each.subject for each in troubled]
    assert (diagnosis.coverage, diagnosis.undecided(kind)) == (coverage, True)
    assert why in diagnosis.why
    cloud.interfere, watcher.client.session.timeout = None, 20
    assert watcher.poll().coverage == "observed"


def test_one_server_that_nova_fails_on_holds_up_no_other(cloud, watcher):
    marked = cloud.incident()
    cloud.interfere = when(cloud.boot("h00"), 500)
    during = watcher.poll()
    cloud.interfere = None
    cloud.wait(hours=2)

    assert (subjects(during, "hypervisor.sidelined"), during.coverage) == (marked, "partial")
    assert subjects(watcher.poll(), "hypervisor.sidelined") == marked - {"h00"}


@pytest.mark.parametrize("status", [404, 500])
def test_old_servers_that_nova_fails_on_are_named_and_tried_again_but_blind_no_poll(cloud, watcher, status):
    damaged = [cloud.boot("h00", "h01"), *(cloud.boot("h01") for _ in range(3))]
    cloud.wait(days=1)
    cloud.boot("h02")
    cloud.interfere = lambda request: status if any(server in request.path for server in damaged) else None

    during = watcher.poll_twice()

    assert (during.coverage, during.undecided("hypervisor.sidelined")) == ("partial", False)
    assert (during.verdicts["h02"].status, during.verdicts["h00"].status) == ("clear", "unknown")
    assert f"server {damaged[0]} and 3 more" in during.why
    cloud.interfere = None
    after = [watcher.poll() for _ in damaged][-1]
    assert (after.coverage, summary(after)) == ("observed", {("hypervisor.degraded", "h00", True)})


def test_a_build_from_before_nova_recorded_hosts_is_no_obstacle(cloud, watcher):
    cloud.change(cloud.boot("h00"), tried=(None,))

    assert watcher.poll().coverage == "observed"


def test_lists_are_paged_without_following_their_links(cloud, watcher):
    marked = cloud.incident()
    for _ in range(5):
        cloud.migrate(cloud.boot("h10"), "h11")
    with StandInCloud() as other:
        cloud.page_size, cloud.next_links_to = 2, other.url

        diagnosis = watcher.poll_twice()

    assert {each.host for each in diagnosis.findings} == {"", *marked}
    assert (diagnosis.coverage, diagnosis.capacity.vcpus, other.calls) == ("observed", 12 * 64, {})


@pytest.mark.parametrize("path", ["/identity", "/compute", "/placement"])
def test_a_redirect_is_not_followed(cloud, watcher, path):
    with StandInCloud() as other:
        cloud.interfere = lambda request: (
            web.Response(status=307, headers={"Location": other.url + request.path}) if path in request.path else None
        )

        assert watcher.poll().coverage != "observed"

    assert other.calls == {}


@pytest.mark.parametrize(("version", "hosts", "why"), [((2, 65), 9, "2.69"), ((2, 60), 0, "2.62")])
def test_an_old_nova_shows_what_it_can_and_is_not_clean(cloud, watcher, version, hosts, why):
    cloud.microversion, cloud.down = version, {"h11"}
    cloud.incident()

    diagnosis = watcher.poll()

    assert (len(subjects(diagnosis, "hypervisor.sidelined")), subjects(diagnosis, "agent.silent")) == (hosts, {"h11"})
    assert diagnosis.coverage == "partial"
    assert f"older than microversion {why}" in diagnosis.why


def test_one_of_several_regions_must_be_named(cloud, watcher):
    cloud.regions = ["north", "south"]
    unnamed = watcher.poll()
    watcher.client = Client(watcher.client.session, "south")

    assert (unnamed.coverage, watcher.poll().coverage) == ("unobserved", "observed")
    assert "several regions: north, south" in unnamed.why


def test_what_a_down_cell_hid_is_read_when_it_returns(cloud, watcher):
    cloud.boot("h10")
    watcher.poll()
    cloud.boot("h10", "h11")
    cloud.in_down_cell = {"h10", "h11"}
    cloud.wait(hours=1)
    during = watcher.poll_twice()
    cloud.in_down_cell = set()

    assert (during.findings, during.coverage, during.verdicts["h10"].status) == ([], "partial", "unknown")
    assert "A cell is down, which hides h10 and 1 more" in during.why
    assert summary(watcher.poll()) == {("hypervisor.degraded", "h10", True)}


def test_a_readers_404s_are_neither_clean_nor_leaks(cloud, watcher):
    cloud.incident()
    cloud.boot("h11")
    cloud.is_admin = False

    diagnosis = watcher.poll_twice()

    assert (diagnosis.findings, diagnosis.coverage) == ([], "partial")
    assert {each.status for each in diagnosis.verdicts.values()} == {"unknown"}
    assert "admin role" in diagnosis.why


# Cost


def test_a_first_read_is_bounded_and_goes_on_until_it_finds_an_old_failure():
    with StandInCloud(hosts=20) as cloud:
        cloud.boot("h00", "h01")
        for number in range(100):
            cloud.wait(minutes=1)
            cloud.boot(cloud.hosts[1 + number % 19])
        watcher, seen = Watcher(cloud), []

        while not progress(watcher.known).done:
            diagnosis = watcher.poll(calls=40)
            seen.append((watcher.known.builds_read, diagnosis.coverage))
            assert watcher.known.calls <= 40
            assert len(seen) < 20

    assert seen == sorted(seen, key=lambda each: each[0])
    assert [coverage for _, coverage in seen] == ["partial"] * (len(seen) - 1) + ["observed"]
    assert summary(diagnosis) == {("hypervisor.degraded", "h00", True)}


def test_a_first_read_survives_the_archiving_of_its_marker(cloud, watcher):
    cloud.boot("h00", "h01")
    for _ in range(20):
        cloud.delete(cloud.boot("h02"))
    cloud.page_size = 12
    cloud.wait(hours=1)
    watcher.poll(calls=20)
    assert watcher.known.history.marker
    cloud.archive()

    assert summary(watcher.poll()) == {("hypervisor.degraded", "h00", True)}


@pytest.mark.parametrize("servers", [100, 5000])
def test_a_steady_poll_costs_what_changed_and_keeps_little(servers):
    with StandInCloud(hosts=10, servers=servers) as cloud:
        watcher = Watcher(cloud)
        assert watcher.poll(calls=600).coverage == "observed"
        cloud.wait(minutes=2)
        watcher.poll(providers_swept=0)
        idle = watcher.known.calls
        for server in list(cloud.guests)[:20]:
            cloud.change(server, status="SHUTOFF")
        for _ in range(3):
            cloud.boot("h00")
        watcher.poll(providers_swept=0)
        busy = watcher.known.calls
        cloud.wait(minutes=2)
        watcher.poll(providers_swept=2)

    assert (idle, busy, watcher.known.calls) == (4, 4 + 3 * 2, 4 + 2 * 2)
    assert len(watcher.known.builds) == 10
