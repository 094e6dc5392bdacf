"""Test boots and the weigher's verdicts, on a stand-in cloud that can fail at any call."""

import contextlib
from datetime import timedelta

import pytest
from django.utils import timezone

from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry, Pulse, Restore
from apps.findings.models import Finding
from apps.openstack import polling
from apps.openstack.cures import models, runner, steps, transitions
from apps.openstack.models import Cloud, ComputeHost
from apps.operations.retention import expire_history
from tests.support.openstack_boots import IMAGE, SERVERS, BootableCloud
from tests.support.openstack_stand_in import SECRET
from tests.support.rows import as_stored

API = "/api/v1/openstack"
BOOTS = models.TestBoot.objects


class Crash(BaseException):
    """As a kill would, it gets past every handler."""


class Site:
    """A watched cloud with a boot credential, and a worker that runs when told to."""

    def __init__(self, api, clock, nova):
        self.api, self.clock, self.nova = api, clock, nova
        assert api.post(f"{API}/clouds/", {"name": "east", **nova.credential}).status_code == 201
        self.credential = f"{API}/boot-credentials/{self.allow().json()['id']}/"
        self.poll()

    def allow(self, key="boots"):
        return self.api.post(f"{API}/boot-credentials/", {"cloud": "east", **self.nova.boot_credential(key)})

    def press(self, host="h00", query=""):
        return self.api.post(f"{API}/clouds/east/compute-hosts/{host}/test-boot/{query}")

    def wait(self, seconds):
        self.clock.advance(seconds)
        self.nova.wait(seconds=seconds)

    def work(self, turns=6, every=31):
        for _ in range(turns):
            self.wait(every)
            with contextlib.suppress(Crash):
                runner.start_due_steps()

    def poll(self):
        self.wait(10)
        polling.poll(Cloud.objects.get())
        return dict(ComputeHost.objects.exclude(verdict="clear").values_list("name", "verdict"))

    def test(self, host="h00"):
        assert self.press(host).status_code == 202
        self.work()

    def shunned(self):
        answer = self.api.get(f"{API}/verdicts/east/").json()
        return answer["problem"] or {host.pop("name"): tuple(host.values()) for host in answer["hosts"]}


@pytest.fixture
def nova():
    with BootableCloud(servers=12) as nova:
        yield nova


@pytest.fixture
def site(api, clock, nova, monkeypatch):
    monkeypatch.setattr(polling, "_memories", {})
    monkeypatch.setattr(runner._threads, "start", lambda _, work: work())
    return Site(api, clock, nova)


def results():
    return list(BOOTS.order_by("requested_at").values_list("host", "outcome", "state"))


def leftovers():
    return list(Finding.objects.open().filter(kind="testboot.leftover"))


def is_create(request):
    return (request.method, request.path) == ("POST", SERVERS)


# The press


def test_a_press_says_what_it_will_boot_is_audited_and_boots_once(site, api, nova):
    about = f"?about={ComputeHost.objects.get(name='h00').pk}"
    question = api.options(f"{API}/clouds/east/compute-hosts/h00/test-boot/{about}&ask=post").json()
    assert f"the image {IMAGE}, the flavor tiny" in question["stakes"][0]
    answer = f"{about}&seen={question['seen']}"

    assert [site.press(query=query).status_code for query in (answer, answer, "")] == [202, 409, 409]
    site.work()

    assert site.press(query=answer).status_code == 409  # a tab that was asked before the first press
    assert (results(), len(nova.owners), nova.own_servers()) == ([("h00", "booted", "done")], 1, [])
    entries = AuditEntry.objects.filter(action__startswith="test-boot").order_by("pk")
    assert [(each.action, each.actor_kind, each.detail.get("outcome")) for each in entries] == [
        ("test-boot.start", "token", None),
        ("test-boot.end", "system", "booted"),
    ]
    assert BOOTS.get().sealed_access == []


def test_a_test_boot_is_in_the_timeline_of_its_host_alone(site, api_as):
    def guests(host):
        found = api_as("viewer").get(f"/api/v1/hosts/{host}/timeline/?kind=guest").json()["results"]
        return [(each["text"], each["url"]) for each in found]

    site.press()
    assert guests("h00") == []
    site.work()

    assert (guests("h00"), guests("h01")) == ([("A test boot ended. Booted.", "/openstack/clouds/east/")], [])


def test_with_no_boot_credential_there_is_no_button_and_nothing_is_written(site, api, nova, console):
    assert "Test boot</button>" in console.get("/openstack/clouds/east/").text
    api.delete(site.credential)
    nova.incident()
    site.poll()

    assert "Test boot</button>" not in console.get("/openstack/clouds/east/").text
    assert "Test boot" not in str(list(Finding.objects.values_list("actions")))
    assert "only reads" in site.press().json()["detail"]


def test_the_secret_is_sealed_and_goes_to_no_new_address(site, api, nova):
    site.press()
    assert SECRET not in as_stored(models.BootCredential) + as_stored(models.TestBoot) + api.get(site.credential).text
    site.work()

    api.patch(f"{API}/clouds/east/", {**nova.credential, "auth_url": f"{nova.url}/elsewhere/v3"})

    assert "enter its boot credential again" in site.press().json()["detail"]
    assert api.patch(site.credential, {"flavor": "other"}).status_code == 400
    assert api.patch(site.credential, nova.boot_credential()).json()["is_usable"]


def test_a_restored_server_boots_nothing_while_held_and_adopts_what_the_lost_one_booted(site, nova):
    site.press()
    backup = BOOTS.values().get()
    site.work(1)
    BOOTS.update(**backup)
    restore = Restore.objects.create(backup_taken_at=timezone.now(), index=1)
    site.work()
    assert (results(), site.press("h01").status_code) == ([("h00", "", "requested")], 409)

    restore.delete()
    site.work()

    assert (results(), len(nova.owners), nova.own_servers()) == ([("h00", "booted", "done")], 1, [])


# Evidence


@pytest.mark.parametrize("fault", ["Exceeded maximum number of retries.", "Build of instance aborted."])
def test_a_failure_convicts_its_host_once_the_control_has_booted(site, api, nova, fault):
    nova.incident()
    nova.broken.add("h03")
    site.poll()
    site.press("h03")
    site.work(1)
    nova.own_servers()[0].fault = fault
    site.work()

    assert results() == [("h03", "failed", "done"), ("h00", "booted", "done")]
    assert site.poll() == dict.fromkeys(nova.hosts[1:9], "sidelined") | {"h03": "degraded"}
    (boot,) = api.get(f"{API}/test-boots/?host=h03").json()["results"]
    assert "booted on h00, so this host is at fault" in boot["summary"]


def test_a_bad_test_image_convicts_nobody_and_costs_at_most_one_sound_host(site, nova):
    nova.bad_images.add(IMAGE)
    site.test("h00")
    site.test("h00")  # before a poll has seen that the control's host is marked

    assert [(host, outcome) for host, outcome, _ in results()] == [(h, "failed") for h in ("h00", "h11", "h00")]
    assert site.poll() == {"h00": "sidelined", "h11": "sidelined"}


def test_a_host_that_nova_did_not_try_is_not_judged(site, nova):
    nova.full.add("h00")
    site.test()

    assert (results(), site.poll(), nova.own_servers()) == ([("h00", "not_tried", "done")], {}, [])


# Leaving nothing


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("move", ["begin_sending", "begin_building", "begin_deleting", "wait", "end"])
def test_a_crash_at_any_step_leaves_nothing_and_boots_at_most_once(site, nova, monkeypatch, move, moment):
    real = getattr(transitions, move)

    def crash(*arguments, **values):
        monkeypatch.setattr(transitions, move, real)
        if moment == "after":
            real(*arguments, **values)
        raise Crash

    monkeypatch.setattr(transitions, move, crash)
    site.press()
    site.work(6, every=150)

    was_lost = (move, moment) == ("begin_sending", "after")
    assert getattr(transitions, move) is real
    assert results() == [("h00", "not_tried" if was_lost else "booted", "done")]
    assert (len(nova.owners), nova.own_servers()) == (0 if was_lost else 1, [])


def test_two_workers_in_the_same_step_boot_once(site, nova):
    site.press()
    for copy in [BOOTS.get(), BOOTS.get()]:
        steps.take(copy, {})

    assert len(nova.owners) == 1


def test_when_the_answer_is_lost_only_its_own_server_is_deleted(site, nova):
    key = site.press().json()["id"]
    own = {"name": f"trimtab-test-{key}", "metadata": {"trimtab_test_boot": key}, "host": "h01", "imageRef": IMAGE}
    others = [nova.build(own | {"metadata": {}}), nova.build(own | {"name": f"{own['name']}-2"})]
    others += [nova.build(own, user="another"), nova.build(own, project="another")]
    nova.afterwards = lambda request: is_create(request) and 504
    site.work(1)
    site.wait(5)
    others.append(nova.build(own))  # a perfect copy
    site.work()

    assert results() == [("h00", "booted", "done")]
    assert [guest.id for guest in nova.own_servers()] == others


def test_a_down_cell_does_not_pass_for_a_server_that_was_never_made(site, nova):
    nova.afterwards = lambda request: is_create(request) and 504
    site.press()
    site.work(1)
    nova.in_down_cell.add("h00")
    site.work(8, every=150)
    assert "--all-projects trimtab-test-" in leftovers()[0].remedy

    nova.in_down_cell.clear()
    site.work()

    assert (results(), nova.own_servers(), leftovers()) == ([("h00", "booted", "done")], [], [])


@pytest.mark.parametrize(("method", "path"), [("GET", "/detail"), ("DELETE", "/")])
def test_a_credential_that_could_not_clean_up_boots_nothing(site, nova, method, path):
    nova.interfere = lambda request: 401 if request.method == method and SERVERS + path in request.path else None
    site.test()

    assert (results(), nova.owners) == ([("h00", "not_tried", "done")], {})
    assert "access rules forbid" in BOOTS.get().detail


def test_a_proxys_404_is_no_proof_that_the_server_is_gone(site, nova):
    site.press()
    site.work(2)
    nova.interfere = lambda _: 404
    site.work()

    assert (results(), len(leftovers())) == ([("h00", "booted", "deleting")], 1)


def test_a_hung_host_is_reported_until_its_server_is_gone(site, nova):
    nova.hung.add("h00")
    site.press()
    site.work(4, every=150)
    assert (results(), leftovers()) == ([("h00", "", "building")], [])

    site.work(3, every=150)
    (finding,), (server,) = leftovers(), nova.own_servers()
    assert (results(), finding.remedy.endswith(f"server delete {server.id}")) == ([("h00", "hung", "deleting")], True)

    nova.unhang("h00")
    site.work(2)
    finding.refresh_from_db()
    assert (nova.own_servers(), finding.cured) == ([], True)


def test_a_soft_delete_is_forced(site, nova):
    nova.soft_deletes = True
    site.test()

    assert (results(), nova.own_servers()) == ([("h00", "booted", "done")], [])


@pytest.mark.parametrize("what", ["cloud", "credential"])
def test_after_a_removal_it_cleans_up_and_starts_nothing(site, api, nova, what):
    nova.broken.add("h00")
    site.press()
    site.work(1)
    site.press("h01")
    path = f"{API}/clouds/east/" if what == "cloud" else site.credential
    assert "will still delete" in " ".join(api.options(f"{path}?ask=delete").json()["stakes"])

    assert api.delete(path).status_code == 204
    site.work()

    assert results() == [("h00", "failed", "done"), ("h01", "not_tried", "done")]
    assert (len(nova.owners), nova.own_servers(), [each.sealed_access for each in BOOTS.all()]) == (1, [], [[], []])


def test_a_revoked_credential_is_reported_and_only_one_of_the_same_project_takes_over(site, api, nova):
    site.press()
    site.work(1)
    nova.boot_credentials = {"elsewhere": "another", "new": nova.boot_credentials["boots"]}
    site.work()
    assert "Keystone refused the credential" in leftovers()[0].cause

    api.patch(site.credential, nova.boot_credential("elsewhere"))
    site.work()
    assert ("another project" in leftovers()[0].cause, len(nova.own_servers())) == (True, 1)

    api.patch(site.credential, nova.boot_credential("new"))
    site.work()
    assert (nova.own_servers(), leftovers()) == ([], [])


def test_an_admin_can_give_up_only_on_one_that_is_stuck_and_that_is_no_cure(site, api, nova):
    give_up = f"{API}/test-boots/{site.press().json()['id']}/give-up/"
    site.work(1)
    assert api.post(give_up).status_code == 409
    api.delete(f"{API}/clouds/east/")
    nova.interfere = lambda _: 503
    site.work()
    (finding,) = leftovers()

    assert api.post(finding.actions[0]["url"]).json()["state"] == "abandoned"
    site.work(1)

    finding.refresh_from_db()
    assert (finding.state, finding.cured, BOOTS.get().sealed_access) == ("resolved", False, [])


def test_retention_keeps_a_test_boot_that_has_work_left(site, nova, settings):
    site.test("h05")
    nova.broken.add("h00")
    site.press()
    site.work(2)
    transitions.end(BOOTS.get(host="h00"), actor=SYSTEM)
    BOOTS.exclude(ended_at=None).update(ended_at=timezone.now() - timedelta(days=settings.KEEP_DAYS + 1))

    expire_history()

    assert [state for *_, state in sorted(results())] == ["done", "requested"]


# The weigher's verdicts


def test_only_hosts_at_fault_are_shunned_and_each_failure_doubles_the_rest(site, nova):
    nova.incident()
    nova.boot("h09", "h10")
    site.poll()
    assert site.shunned() == {"h09": (0.5, False)}
    site.wait(50)
    site.poll()
    assert site.shunned() == {"h09": (0.5, True)}

    nova.boot("h09", "h10")
    site.poll()
    site.wait(100)
    site.poll()
    assert site.shunned() == {"h09": (1, False)}
    site.poll()
    assert site.shunned() == {"h09": (1, True)}

    nova.boot("h09")
    site.poll()
    assert site.shunned() == {}


def test_a_host_gets_no_second_trial_until_the_first_has_ended_or_is_stuck(site, nova):
    def after(seconds):
        site.wait(seconds)
        site.poll()
        return site.shunned()

    nova.boot("h09", "h10")
    site.poll()
    assert after(60) == {"h09": (0.5, True)}

    nova.boot("h09", status="BUILD")

    assert [after(seconds) for seconds in (0, 300, 900)] == [{"h09": (0.5, due)} for due in (False, False, True)]


def test_a_host_that_keeps_aborting_one_owners_builds_is_avoided_until_the_image_is_blamed(site, nova):
    def abort(host):
        nova.boot(host, image="odd", status="ERROR", fault="Build of instance aborted.")
        site.poll()
        return site.shunned()

    assert [abort(host) for host in ("h00", "h00", "h01")] == [{}, {"h00": (0.25, False)}, {}]


def test_there_are_no_verdicts_while_they_are_old_or_trimtab_is_blind(site, api, nova):
    nova.boot("h09", "h10")
    site.poll()
    nova.interfere = lambda _: 503
    site.poll()
    assert api.get(f"{API}/verdicts/east/").json()["valid_for"] == 50
    site.wait(50)
    assert "not read this cloud's builds lately" in site.shunned()

    nova.interfere = None
    site.poll()
    assert list(site.shunned()) == ["h09"]
    Pulse.objects.all().delete()
    assert "No pulse" in site.shunned()


def test_the_weighers_token_can_hold_no_other_right(api):
    for more in ({"role": "viewer"}, {"deploys": ["prod"]}, {"puppet": "enc"}, {"policies": ["global-management"]}):
        assert "no other right" in api.post("/api/v1/tokens/", {"weighs": "east", **more}).text
