"""A real server polls real Nova, with the credential that the manual makes, and stand-ins that misbehave."""

import json
import re
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.fleet import client, unique
from tests.support.openstack_stand_in import StandInCloud
from tests.support.smtp import body
from tests.support.waiting import until

MANUAL = Path(__file__).parents[2] / "docs/watching-openstack.md"


def credential_from_the_manual(nova):
    command = textwrap.dedent(re.search(r"```sh\n( *openstack application.*?)```", MANUAL.read_text(), re.S)[1])
    made = json.loads(nova.shell(command))
    made = {name.lower(): value for name, value in made.items()}
    return {f"application_credential_{name}": made[name] for name in ("id", "secret")}


def after_a_poll(server, name="rig"):
    """The cloud, once a poll that began after this call has seen all of it."""
    seen = []

    def has_polled():
        cloud = server.api("GET", f"openstack/clouds/{name}/")
        if cloud["polled_at"] not in seen:
            seen.append(cloud["polled_at"])
        return len(seen) > 2 and "ran out" not in cloud["gap"] and cloud

    return until(has_polled, "two polls", seconds=120)


def hosts_with(server, kind):
    return {finding["host"] for finding in server.findings(kind=kind)}


@pytest.mark.xdist_group("nova")
def test_a_bad_image_a_broken_host_and_a_busy_day_on_real_nova(nova, own_server, smtp):
    ops = f"{unique('ops')}@example.org"
    server = own_server(EMAIL_URL=smtp.url, ALERT_TO=ops, ALERT_GRACE=0, HEARTBEAT=3).start()
    credential = credential_from_the_manual(nova)
    server.api("POST", "openstack/clouds/", {"name": "rig", "auth_url": nova.auth_url, **credential})

    # The credential cannot write.
    secret = {name.rpartition("_")[2]: value for name, value in credential.items()}
    identity = {"methods": ["application_credential"], "application_credential": secret}
    token = client(nova.auth_url).post("auth/tokens", json={"auth": {"identity": identity}}).headers["X-Subject-Token"]
    for service, path in (("compute", "os-aggregates"), ("placement", "resource_providers")):
        assert client(nova.plan.url(service)).post(path, json={}, headers={"X-Auth-Token": token}).status_code == 401

    # A sound cloud, with builds, deletes and a migration at once.
    moved, *doomed = (each["id"] for each in nova.boot(3))
    with ThreadPoolExecutor() as pool:
        work = [pool.submit(nova.delete, key) for key in doomed]
        work += [pool.submit(nova.boot, project=project) for project in ("alpha", "beta", "gamma")]
        nova.compute("POST", f"servers/{moved}/action", {"migrate": None})
        for each in work:
            each.result()
    until(lambda: nova.server(moved)["status"] == "VERIFY_RESIZE", "the migration")
    after_a_poll(server)
    nova.compute("POST", f"servers/{moved}/action", {"confirmResize": None})
    until(lambda: after_a_poll(server)["coverage"] == "observed", "a whole view", seconds=120)
    assert (server.findings(state=""), len(server.rows("hosts"))) == ([], 12)

    # The incident. Its first boot has been mailed before the others begin.
    bad = nova.image("bad")
    nova.boot(image="bad")
    (mail,) = until(lambda: smtp.mail_for(ops), "the mail")
    nova.boot(2, image="bad")
    after_a_poll(server)
    marked = nova.marked()
    assert (hosts_with(server, "hypervisor.sidelined"), len(marked)) == (marked, 9)
    (image,) = [each for each in server.findings(state="") if each["kind"] != "hypervisor.sidelined"]
    assert (image["kind"], image["subject"]) == ("image.failing", bad)
    assert nova.project_id("alpha") in image["cause"]
    assert bad in body(mail, "plain")
    counters = {row["name"]: row["failed_builds"] for row in server.rows("openstack/hypervisors")}
    assert counters == {host: truth["failed_builds"] for host, truth in nova.truth().items()}

    # The evidence outlives the servers.
    for each in nova.servers():
        nova.delete(each["id"], wait=False)
    until(lambda: not nova.servers(), "the deletes")
    nova.archive()
    after_a_poll(server)
    assert hosts_with(server, "hypervisor.sidelined") == marked
    assert (len(smtp.mail_for(ops)), len(server.rows("deliveries"))) == (1, 1)

    # A host that really fails. With the others sidelined, Nova soon tries it.
    broken = min(set(nova.hosts) - marked)
    nova.break_host(broken)
    until(lambda: nova.boot() and broken in nova.marked(), "a build on the broken host", seconds=120)
    assert server.finding("hypervisor.degraded")["host"] == broken
    assert hosts_with(server, "hypervisor.sidelined") == nova.marked() - {broken}


@pytest.mark.both_stacks
def test_two_workers_share_the_polls_and_a_hung_cloud_holds_up_no_other(own_server):
    server = own_server(HEARTBEAT=1).start()
    second = server.process("worker").start()
    try:
        with StandInCloud(["slow"]) as hung, StandInCloud(servers=12) as nova:
            hung.interfere = lambda _: "hang"
            server.api("POST", "openstack/clouds/", {"name": "hung", **hung.credential})
            until(lambda: hung.calls, "the call that hangs")
            server.api("POST", "openstack/clouds/", {"name": "east", **nova.credential})
            polls = ("GET", "/compute/v2.1/os-services")
            until(lambda: nova.calls[polls] > 3 * hung.calls.total(), "several polls for each that hangs")
            assert nova.calls["GET", "/compute/v2.1/servers/{id}/os-instance-actions/{request}"] == 12

            server.api("DELETE", "openstack/clouds/hung/")
            marked = nova.incident()
            after_a_poll(server, "east")
            assert hosts_with(server, "hypervisor.sidelined") == marked
            assert [each["occurrences"] for each in server.findings()] == [1] * 10
            server.api("DELETE", "openstack/clouds/east/")
    finally:
        second.stop()
