import base64

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from apps.access.models import Tenant, User
from apps.core.models import AuditEntry
from apps.hypervisors import reports
from apps.hypervisors.images import store
from apps.hypervisors.models import Image, Instance
from trimtab_agent.shared.guests import ConsoleLog

pytestmark = pytest.mark.both_stacks

URL = "/api/v1/instances/"
SMALL = {"name": "web", "image": "debian", "vcpus": 1, "memory_mb": 512}
KEY = "ssh-ed25519 " + base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes(32)).decode() + " ci"


@pytest.fixture
def member(api_as):
    return api_as("tenant", tenant=Tenant.objects.create(name="blue", max_instances=3, max_memory_mb=1024))


def test_an_admin_needs_no_set_up_and_an_instance_goes_through_its_whole_life(cloud, api):
    host = cloud.add("a")
    made = api.post(URL, {**SMALL, "ssh_keys": [KEY], "user_data": "hunter2"})
    url = f"{URL}{made.json()['id']}/"
    assert (made.status_code, made.json()["tenant"], made.json()["disk_gb"]) == (201, "default", 1)
    assert "hunter2" not in made.text + str(list(AuditEntry.objects.values()))
    assert api.post(f"{url}stop/").status_code == 409

    def after(verb=None, body=None):
        accepted = verb and api.post(f"{url}{verb}/", body).json()["state"]
        cloud.settle()
        return accepted, api.get(url).json()["state"]

    assert after() == (None, "running")
    assert after("reboot", {"force": True}) == ("rebooting", "running")
    assert after("stop") == ("stopping", "stopped")
    assert api.post(f"{url}reboot/").status_code == 409
    assert after("start") == ("starting", "running")
    reports.take_console(host.agent, ConsoleLog(*host.guests, "<b>login:\0"))
    log = api.get(f"{url}console/", headers={"Accept": "text/plain"})
    assert (log.text, log["Content-Type"]) == ("<b>login:\ufffd", "text/plain; charset=utf-8")

    assert api.delete(url).json()["state"] == "deleting"
    cloud.settle()
    assert (api.get(url).status_code, api.get(URL).json()["count"]) == (404, 0)
    assert api.get(f"{URL}?state=deleted").json()["count"] == 1
    assert api.get(f"{url}decisions/").json()["results"][0]["decision"]["winner"]["host"] == "a"
    assert api.post(URL, SMALL).status_code == 201


def test_an_idempotency_key_makes_one_instance(cloud, api):
    first = api.post(URL, SMALL, headers={"Idempotency-Key": "k"})
    again = api.post(URL, {**SMALL, "idempotency_key": "k"})

    assert (first.status_code, again.status_code, again.json()["id"]) == (201, 200, first.json()["id"])
    assert api.post(URL, {**SMALL, "vcpus": 2, "idempotency_key": "k"}).status_code == 409
    assert api.post(URL, SMALL, headers={"Idempotency-Key": "k" * 256}).status_code == 400
    assert "already has an instance named web" in api.post(URL, SMALL).text
    assert Instance.objects.count() == 1


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"name": "a b"}, '"name"'),
        ({"image": "nothing"}, "There is no image"),
        ({"image": "junk"}, "was rejected. It is not qcow2."),
        ({"image": "large", "disk_gb": 2}, "needs at least 3 GiB"),
        ({"environment": "nowhere"}, "There is no environment"),
        ({"vcpus": 0}, '"vcpus"'),
        ({"memory_mb": 10**30}, '"memory_mb"'),
        ({"tenant": "nobody"}, "There is no tenant"),
        ({"network": "default", "bridge": "br0"}, "not both"),
        ({"ssh_keys": [KEY[:-12]]}, "Key 1 is not a whole public key"),
        ({"ssh_keys": [KEY, "-----BEGIN OPENSSH PRIVATE KEY-----"]}, "Key 2 is a private key"),
        ({"user_data": "é" * 40_000}, "larger than 64 KiB"),
        ({"memory": 1}, "Unknown field"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_names_the_cause_and_makes_nothing(cloud, api, fields, words):
    cloud.image("junk", state="rejected", reason="It is not qcow2.")
    cloud.image("large", virtual_size=2 * 2**30 + 1)

    response = api.post(URL, SMALL | fields)

    assert (response.status_code, words in response.text, Instance.objects.count()) == (400, True, 0), response.text


def test_a_tenants_rejected_image_hides_no_published_one_and_a_lost_file_is_named(cloud, member):
    cloud.image("debian", tenant="blue", state="rejected")
    assert member.post(URL, SMALL).status_code == 201

    store.path_of(Instance.objects.get().image).unlink()
    assert "is gone from the server" in member.post(URL, SMALL | {"name": "other"}).text


def test_a_quota_counts_requests_that_are_not_built_yet_and_not_those_that_failed(cloud, member):
    assert [member.post(URL, SMALL | {"name": name}).status_code for name in "abc"] == [201, 201, 409]
    assert member.post(URL, SMALL).json()["detail"] == (
        "The quota of blue is 1,024 MiB of memory. It uses 1,024, and this asks for 512 more."
    )
    assert member.get("/api/v1/tenants/blue/usage/").json()["instances"] == {"used": 2, "limit": 3}

    cloud.settle()
    assert member.post(URL, SMALL).status_code == 201


def test_a_tenant_reaches_only_its_own(cloud, member):
    cloud.add("a", "secret-host")
    cloud.image("private", tenant="red")
    theirs, mine = cloud.launch(tenant="red"), member.post(URL, SMALL).json()["id"]
    cloud.hosts["secret-host"].row.delete()
    cloud.settle()
    console = Client()
    console.force_login(User.objects.create(username="u", role="tenant", tenant=Tenant.objects.get(name="blue")))

    assert [each["id"] for each in member.get(URL).json()["results"]] == [mine]
    for method, tail in (("get", ""), ("get", "console/"), ("get", "decisions/"), ("post", "stop/"), ("delete", "")):
        assert getattr(member, method)(f"{URL}{theirs.pk}/{tail}").status_code == 404
    assert console.get(theirs.get_absolute_url()).status_code == 404
    assert console.post("/instances/", {"action": "Delete", "row": theirs.pk}).json() == {
        "detail": "Delete: done for 0."
    }
    other = SMALL | {"name": "other"}
    assert member.post(URL, other | {"tenant": "red"}).status_code == 403
    assert "There is no image" in member.post(URL, other | {"image": "private"}).text
    assert "may not use the bridge br0" in member.post(URL, other | {"bridge": "br0"}).text
    assert (
        member.post(f"{URL}dry-run/", other).status_code == member.get("/api/v1/tenants/red/usage/").status_code == 403
    )
    assert member.get(f"{URL}{mine}/decisions/").json()["results"][0]["decision"] is None
    for path in ("/instances/", f"/instances/{mine}/", "/instances/new/"):
        page = console.get(path)
        assert (page.status_code, "/hypervisors/" in page.text, "private" in page.text) == (200, False, False)


def test_a_viewer_sees_instances_but_neither_changes_them_nor_reads_their_logs(cloud, api_as, console_as):
    host, viewer = cloud.add("a"), api_as("viewer")
    instance = cloud.launch()
    reports.take_console(host.agent, ConsoleLog(*host.guests, "hunter2"))
    url = f"{URL}{instance.pk}/"
    refused = [viewer.post(URL, SMALL), viewer.post(f"{url}stop/"), viewer.delete(url), viewer.get(f"{url}console/")]
    refused += [viewer.post(f"/api/v1/hypervisors/a/{verb}/") for verb in ("probe", "clear", "maintenance", "admit")]

    assert (viewer.get(url).status_code, {each.status_code for each in refused}) == (200, {403})
    assert "hunter2" not in console_as("viewer").get(instance.get_absolute_url()).text
    assert "hunter2" in console_as("operator").get(instance.get_absolute_url()).text


def test_an_agent_cannot_write_the_log_of_a_guest_on_another_host(cloud, api):
    host, other = cloud.add("a"), cloud.add("b")
    instance = cloud.launch()
    reports.take_console(other.agent, ConsoleLog(*host.guests, "forged"))

    assert api.get(f"{URL}{instance.pk}/console/").text == ""


def test_a_dry_run_says_where_and_why_not_and_changes_nothing(cloud, api_as, console):
    cloud.add("large")
    cloud.add("medium", memory_mb=1024)
    cloud.add("small", memory_mb=256)
    viewer = api_as("viewer")

    def why_not(host):
        return viewer.post(f"{URL}dry-run/", SMALL | {"host": host}).json()

    assert (why_not("small")["outcome"], why_not("small")["host"]) == ("build", "large")
    assert why_not("small")["why_not"]["reason"] == "small is short of memory (needed: 512 MiB; found: 256 MiB)."
    assert why_not("medium")["why_not"]["reason"] == "medium fits, but ranks 2: it scores 2.46, and large 2.90."
    assert why_not("nothing") == {"host": ['"nothing" is not a hypervisor.']}
    page = console.post("/instances/new/", SMALL | {"name": "", "key": "k", "dry_run": "", "host": "small"}).text
    assert ("It would go to large" in page, "small: 256 MiB" in page, Instance.objects.count()) == (True, True, 0)


def test_the_launch_form_makes_one_instance_however_often_it_is_sent(cloud, console):
    typed = SMALL | {"key": "k", "user_data": "#!/bin/sh\r\necho\r\n", "ssh_keys": f"{KEY}\r\n\r\n"}
    faulty = console.post("/instances/new/", typed | {"vcpus": 999})
    assert (faulty.status_code, "echo" in faulty.text) == (400, True)

    assert console.post("/instances/new/", typed).url == console.post("/instances/new/", typed).url
    assert (Instance.objects.get().user_data, Instance.objects.get().ssh_keys) == ("#!/bin/sh\necho\n", [KEY])


def test_the_lists_take_a_fixed_number_of_queries(cloud, console):
    def queries(name):
        cloud.add(name)
        cloud.launch(tenant=name)
        with CaptureQueriesContext(connection) as captured:
            for path in ("/hypervisors/", "/hypervisors/?export=csv", "/instances/", "/api/v1/hypervisors/", URL):
                assert name in console.get(path).text
        return len(captured)

    assert queries("first") == queries("second")


def test_the_launch_form_starts_with_an_image_that_its_tenant_may_use(cloud, console):
    def chosen(query=""):
        form = console.get(f"/instances/new/{query}").context["form"]
        return form["image"].value(), form["tenant"].value()

    cloud.image("alpine", tenant="acme")
    assert chosen() == ("debian", "default")
    assert chosen("?tenant=acme") == chosen("?image=acme/alpine") == ("acme/alpine", "acme")
    namesake = cloud.image("debian", tenant="default")
    assert chosen() == ("default/debian", "default")
    cloud.image("ubuntu")
    for state, expected in (("checking", "ubuntu"), ("rejected", "debian")):
        Image.objects.filter(pk=namesake.pk).update(state=state)
        assert chosen() == (expected, "default")
    namesake.delete()
    Image.objects.filter(tenant=None).delete()
    assert chosen() == ("acme/alpine", "acme")


def test_the_launch_form_does_not_swap_an_image_for_its_namesake(cloud, console):
    private = cloud.image("debian", tenant="acme")
    typed = SMALL | {"key": "k", "image": "acme/debian"}

    assert "It is private to acme." in console.post("/instances/new/", typed).text
    assert (
        "acme/debian stands in" in console.post("/instances/new/", typed | {"tenant": "acme", "image": "debian"}).text
    )
    console.post("/instances/new/", typed | {"tenant": "acme"})
    assert Instance.objects.get().image == private


def test_the_serial_card_says_when_nothing_has_come(cloud, console):
    cloud.add("a")

    assert "nothing shows that its system has booted" in console.get(cloud.launch().get_absolute_url()).text


def test_a_bulk_stop_stops_what_it_can_and_names_the_rest(cloud, console):
    cloud.add("a")
    rows = [cloud.launch(name="web"), cloud.launch(name="huge", memory_mb=2**20), cloud.launch(name="db")]

    answer = console.post("/instances/", {"action": "Stop", "row": [each.pk for each in rows]})
    cloud.settle()

    assert (answer.status_code, answer.json()["detail"]) == (
        409,
        "Stop: under way for 2, refused for 1. huge is failed, so it has no guest to stop.",
    )
    assert dict(Instance.objects.values_list("name", "state")) == {"web": "stopped", "huge": "failed", "db": "stopped"}
