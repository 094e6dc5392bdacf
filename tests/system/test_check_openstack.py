"""`trimtab-agent check-openstack`, and the reader behind it, on a real Nova."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from tests.support.nova.client import Nova
from tests.support.waiting import until
from trimtab_agent.watch.openstack import builds, hosts
from trimtab_agent.watch.openstack.client import Client, credential_session
from trimtab_agent.watch.openstack.diagnosis import diagnose
from trimtab_agent.watch.openstack.known import Known
from trimtab_agent.watch.openstack.reader import Limits, poll

pytestmark = pytest.mark.xdist_group("nova")

MANUAL = Path(__file__).parents[2] / "docs/check-openstack.md"


def check(nova, *arguments, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith("OS_")} | nova.env | variables
    command = [sys.executable, "-m", "trimtab_agent", "check-openstack", "--json", *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def of_kind(report, kind):
    return {each["subject"]: each for each in report["findings"] if each["kind"] == kind}


def kinds(report):
    return {each["kind"] for each in report["findings"]}


def counters(nova):
    return {host: truth["failed_builds"] for host, truth in nova.truth().items()}


def client_of(nova):
    credential = nova.credential()
    return Client(credential_session(nova.auth_url, credential["id"], credential["secret"]))


def test_three_bad_boots_sideline_the_hosts_that_nova_marks(nova, monkeypatch):
    (recipe,) = re.findall(r"```sh\n(openstack application credential create.*?)```", MANUAL.read_text(), re.DOTALL)
    credential = json.loads(nova.shell(recipe))
    get_only = {
        "OS_AUTH_TYPE": "v3applicationcredential",
        "OS_AUTH_URL": nova.auth_url,
        "OS_APPLICATION_CREDENTIAL_ID": credential["ID"],
        "OS_APPLICATION_CREDENTIAL_SECRET": credential["Secret"],
    }
    image = nova.image("bad")
    failed = nova.boot(3, image="bad")
    nova.delete(failed[0]["id"])

    status, report = check(nova, **get_only)

    sidelined = of_kind(report, "hypervisor.sidelined")
    assert (status, report["coverage"], kinds(report)) == (2, "observed", {"hypervisor.sidelined", "image.failing"})
    assert set(sidelined) == nova.marked()
    assert {host: each["failed_builds"] for host, each in report["hosts"].items()} == counters(nova)
    assert list(of_kind(report, "image.failing")) == [image]
    assert nova.project_id("alpha") in of_kind(report, "image.failing")[image]["cause"]

    for cloud in ("rig-reader", "rig-system-reader", "rig-alpha"):
        status, refused = check(nova, "--cloud", cloud)
        assert (status, kinds(refused)) == (3, {"source.unobserved"})
        assert "admin role" in refused["findings"][0]["cause"]

    # The printed command cures its host. Small pages put a deleted server, and a node, at a page's end.
    host = min(sidelined)
    cure = sidelined[host]["command"].replace("ADMIN_CLOUD", "rig")
    assert cure != sidelined[host]["command"]
    nova.shell(f"IMAGE={nova.image_id('good')} FLAVOR=tiny; {cure}")
    until(lambda: all(server["name"] == "bad" for server in nova.servers()), "its server to go")
    monkeypatch.setattr(builds, "_HISTORY_PAGE", 2)
    monkeypatch.setattr(hosts, "_NODES_PAGE", 5)
    poll(client_of(nova), known := Known(), Limits(seconds=120))
    assert {each.host for each in diagnose(known).findings} - {""} == nova.marked() == set(sidelined) - {host}


def test_a_broken_host_is_failing_and_not_sidelined(nova):
    for service in nova.compute("GET", "os-services?binary=nova-compute")["services"]:
        if service["host"] not in ("h03", "h04"):  # so that a build soon lands there
            nova.compute("PUT", f"os-services/{service['id']}", {"status": "disabled"})
    nova.break_host("h03")
    until(lambda: nova.boot() and nova.marked(), "a build on h03", 120)

    status, report = check(nova, "--cloud", "rig")

    assert (status, [(each["kind"], each["host"]) for each in report["findings"]]) == (
        2,
        [("hypervisor.degraded", "h03")],
    )
    assert "probably" in report["findings"][0]["cause"]


def test_builds_deletes_and_a_migration_under_way_give_no_finding(nova):
    moved, *doomed = (each["id"] for each in nova.boot(3))

    def churn():
        building = nova.boot(4, wait=False)
        nova.compute("POST", f"servers/{moved}/action", {"migrate": None})
        for server in doomed:
            nova.delete(server, wait=False)
        for server in building:
            nova.built(server["id"])
        until(lambda: nova.server(moved)["status"] == "VERIFY_RESIZE", "the migration", 90)

    client, known, seen = client_of(nova), Known(), []
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(churn)
        while not work.done():
            poll(client, known)
            seen += diagnose(known).findings
            wait([work], 0.5)  # polls with no rest would starve the builds
        work.result()
    status, report = check(nova, "--cloud", "rig")

    assert (seen, status, report["findings"]) == ([], 0, [])


@pytest.fixture
def own_nova(tmp_path):
    soon_down = {"DEFAULT": {"report_interval": 5, "service_down_time": 15}}
    with Nova(tmp_path / "nova", hosts=4, nova_conf=soon_down) as nova:
        yield nova


def test_allocations_stuck_servers_and_a_down_service_are_found(own_nova):
    nova = own_nova  # hung and undelivered work would go on in the next test
    (dropped,) = nova.boot(project="admin", host="h01")
    (undeletable,) = nova.boot(project="admin", host="h02")
    nova.drop(dropped["id"])
    leak = nova.leak("h00")
    nova.break_host("h02", "hang")
    nova.delete(undeletable["id"], wait=False)
    nova.stop_host("h03")
    (unsent,) = nova.boot(project="admin", host="h03", wait=False)

    def h03_is_down():
        return nova.compute("GET", "os-services?host=h03")["services"][0]["state"] == "down"

    until(h03_is_down, "h03 to be down", pause=1)
    status, report = check(nova, "--cloud", "rig", "--stuck-after", "1s")

    assert (status, report["coverage"]) == (2, "observed")
    assert {(each["kind"], each["host"], each["subject"]) for each in report["findings"]} == {
        ("allocation.leaked", "h00", leak),
        ("allocation.missing", "h01", dropped["id"]),
        ("instance.stuck", "h02", undeletable["id"]),
        ("instance.stuck", "h03", unsent["id"]),
        ("agent.silent", "h03", "h03"),
    }
