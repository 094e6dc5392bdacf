"""The test boot and the weigher, on real Nova. Both are set up as the manual says."""

import configparser
import json
import re
import textwrap
from collections import Counter

import pytest

from tests.support.fleet import client
from tests.support.nova.client import ROOT, Nova
from tests.support.waiting import until

MANUAL = (ROOT / "docs/curing-openstack.md").read_text()
LONG = 120


def from_the_manual(language):
    return textwrap.dedent(re.search(rf"```{language}\n(.*?)```", MANUAL, re.S)[1])


def as_fields(credential):
    given = {name.lower(): value for name, value in credential.items()}
    return {f"application_credential_{name}": given[name] for name in ("id", "secret")}


def watch(server, nova):
    server.api("POST", "openstack/clouds/", {"name": "rig", "auth_url": nova.auth_url, **as_fields(nova.credential())})
    until(lambda: server.api("GET", "openstack/clouds/rig/")["progress"].get("done"), "the first read", LONG)


def hosts_that_are(server, *verdicts):
    return {row["name"] for row in server.rows("openstack/hypervisors") if row["verdict"] in verdicts}


def incident(server, nova):
    nova.image("bad")
    nova.boot(3, image="bad")
    marked = nova.marked()
    assert len(marked) == 9
    until(lambda: hosts_that_are(server, "sidelined") == marked, "the verdicts", LONG)
    return marked


def press(server, host):
    path = f"/api/v1/openstack/clouds/rig/compute-hosts/{host}/test-boot/"
    return server.http.post(path, headers=server.as_admin)


def finished(server):
    """Every test boot's host and outcome, oldest first, once all have ended."""

    def all_ended():
        boots = server.rows("openstack/test-boots")
        return all(boot["state"] == "done" for boot in boots) and boots

    return [(boot["host"], boot["outcome"]) for boot in reversed(until(all_ended, "the test boots", LONG))]


def what_exists(nova):
    return {server["id"] for server in nova.servers()}, nova.allocations()


@pytest.mark.xdist_group("nova")
def test_a_test_boot_clears_a_sidelined_host_convicts_a_broken_one_and_leaves_nothing(nova, own_server):
    server = own_server(HEARTBEAT=3).start()
    nova.override_policy(from_the_manual("yaml"))
    made = nova.shell(from_the_manual("sh"))
    credential = as_fields(json.loads(made[made.index("{") :]))
    watch(server, nova)
    (bystander,) = nova.boot()
    wanted = {"cloud": "rig", "image": nova.image_id("cirros"), "flavor": "tiny", **credential}
    server.api("POST", "openstack/boot-credentials/", wanted)
    marked = incident(server, nova)
    sidelined, broken, unlucky, *_ = sorted(marked)
    before = what_exists(nova)

    # The credential cannot delete another project's server.
    secret = {name.rpartition("_")[2]: value for name, value in credential.items()}
    identity = {"methods": ["application_credential"], "application_credential": secret}
    token = client(nova.auth_url).post("auth/tokens", json={"auth": {"identity": identity}}).headers["X-Subject-Token"]
    refusal = client(nova.plan.url("compute")).delete(f"servers/{bystander['id']}", headers={"X-Auth-Token": token})
    assert refusal.status_code == 404

    # The finding's button brings the host back.
    server.press(server.finding("hypervisor.sidelined", host=sidelined), "Test boot")
    assert press(server, sidelined).status_code == 409
    assert finished(server) == [(sidelined, "booted")]
    until(lambda: what_exists(nova) == before, "Nova to free the allocation")
    truth = nova.truth()[sidelined]
    assert (truth["failed_builds"], truth["stored"], nova.marked()) == (0, 0, marked - {sidelined})
    server.wait_until_clear(host=sidelined)

    # A bad test image convicts nobody, and sidelines nobody new.
    nova.image("cirros")
    press(server, unlucky).raise_for_status()
    assert [outcome for _, outcome in finished(server)[1:]] == ["failed", "failed"]
    server.finding("image.failing", subject=nova.image_id("cirros"))
    assert (hosts_that_are(server, "degraded", "broken"), nova.marked()) == (set(), marked - {sidelined})

    # With a good one, a broken host is convicted.
    nova.image("cirros", "ok")
    nova.break_host(broken)
    press(server, broken).raise_for_status()
    failure, (control, outcome) = finished(server)[3:]
    assert (failure, outcome, control in marked) == ((broken, "failed"), "booted", True)
    until(lambda: hosts_that_are(server, "degraded", "broken") == {broken}, "the conviction")

    # The worker is killed while a host hangs, and the cloud is removed before the worker is back.
    nova.break_host(unlucky, "hang")
    press(server, unlucky).raise_for_status()
    until(lambda: what_exists(nova)[1] != before[1], "the test server")
    server.worker.kill()
    server.api("DELETE", "openstack/clouds/rig/")
    nova.repair(unlucky)
    server.worker.start()
    assert finished(server)[5:] == [(unlucky, "booted")]
    until(lambda: what_exists(nova) == before, "Nova to free the allocation")


def weigher_settings(server):
    conf = configparser.ConfigParser()
    conf.read_string(from_the_manual("ini"))
    token = server.api("POST", "tokens/", {"weighs": "rig"})["secret"]
    conf["trimtab"].update(url=server.url, cloud="rig", token=token, refresh_interval="1")
    return {section: dict(conf[section]) for section in conf.sections()}


def shunned(server):
    answer = server.api("GET", "openstack/verdicts/rig/")
    return not answer["problem"] and {host["name"]: host["due_for_trial"] for host in answer["hosts"]}


def test_with_the_weigher_a_bad_image_costs_no_host_and_a_broken_one_rests_until_repaired(own_server, tmp_path):
    server = own_server(HEARTBEAT=3).start()
    with Nova(tmp_path / "nova", nova_conf=weigher_settings(server)) as nova:
        log = nova.plan.folder / "nova.log"
        watch(server, nova)

        # After the incident, 12 good boots spread over the whole cloud.
        nova.image("bad")
        nova.boot(3, image="bad")
        marked = nova.marked()
        until(lambda: hosts_that_are(server, "sidelined") == marked, "the verdicts", LONG)
        assert len(marked) >= 3
        booted = nova.boot(12)
        assert Counter(each["host"] for each in booted) == Counter(nova.hosts)
        assert "Weighing hosts by Trimtab's verdicts" in log.read_text()

        # A broken host is the emptiest, so Nova prefers it. After one failure it gets no more builds.
        broken = booted[0]["host"]
        nova.delete(booted[0]["id"])
        nova.break_host(broken)
        assert nova.boot()[0]["status"] == "ACTIVE"
        until(lambda: shunned(server) == {broken: False}, "the verdict", LONG)
        until(lambda: nova.weights()[broken] < 0, "the weigher to hear of it")
        nova.boot(2)
        assert nova.truth()[broken]["failed_builds"] == 1

        # Repaired, it returns with no one's help.
        nova.repair(broken)
        until(lambda: shunned(server) == {broken: True}, "its rest to end", LONG)
        back = until(lambda: (boot := nova.boot()[0])["host"] == broken and boot, "a trial", LONG)
        until(lambda: shunned(server) == {}, "the verdict to be lifted", LONG)

        # Trimtab stops while it shuns a host. Nova then picks the emptiest, as it would with no weigher.
        nova.delete(back["id"])
        nova.break_host(broken)
        nova.boot()
        until(lambda: nova.weights()[broken] < 0, "the weigher to shun it again", LONG)
        nova.repair(broken)
        server.stop()
        until(lambda: not any(nova.weights().values()), "the weigher to drop its verdicts")
        assert nova.boot()[0]["host"] == broken
        assert "Trimtab does not answer" in log.read_text()
