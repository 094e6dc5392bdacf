"""A dry run gives the answer that the launch then gets."""

import json

import pytest

from apps.access.models import Tenant
from apps.core.models import Pulse, Restore
from apps.core.pulses import BEAT
from apps.hypervisors.images import states, store
from apps.hypervisors.models import Hypervisor, Image, Instance
from project import cli
from trimtab_agent.shared.guests import Capacity
from trimtab_agent.system import rest_client

URL = "/api/v1/instances/"
SMALL = {"name": "web", "image": "debian", "vcpus": 1, "memory_mb": 512}


@pytest.fixture
def host(cloud):
    Tenant.objects.create(name="blue", max_memory_mb=256)
    return cloud.add("a", vcpus=2)


@pytest.fixture
def place(api, monkeypatch, capsys):
    """Runs `trimtab place`, with the test's client in place of the network."""

    def call(route, body):
        answer = api.post(f"/api/v1/{route}", json.loads(body))
        if answer.status_code >= 400:
            raise rest_client.CallFailed(answer.text, answer.status_code)
        return answer.status_code, answer.json()

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["trimtab", "place", "debian", *arguments])
        return cli.main(), "".join(capsys.readouterr())

    monkeypatch.setattr(rest_client, "call", call)
    return run


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"tenant": "blue"}, 409, "The quota of blue"),
        ({"name": "taken"}, 400, "already has an instance named taken"),
        ({"name": "a b"}, 400, "A name is up to 63"),
        ({"idempotency_key": "used"}, 409, "used for a different request"),
    ],
)
def test_a_dry_run_is_refused_as_the_launch_is(host, api, api_as, fields, status, words):
    api.post(URL, SMALL | {"name": "taken", "idempotency_key": "used"})

    dry, real = api_as("viewer").post(f"{URL}dry-run/", SMALL | fields), api.post(URL, SMALL | fields)

    assert (dry.status_code, dry.json()) == (real.status_code, real.json())
    assert (dry.status_code, words in dry.text) == (status, True)


def test_a_dry_run_of_a_repeated_request_says_that_it_makes_nothing(host, api):
    api.post(URL, SMALL, headers={"Idempotency-Key": "k"})

    assert api.post(f"{URL}dry-run/", SMALL, headers={"Idempotency-Key": "k"}).json()["outcome"] == "exists"


def test_the_forms_dry_run_shows_the_refusal(host, console):
    page = console.post("/instances/new/", SMALL | {"tenant": "blue", "key": "k", "dry_run": ""}).text

    assert ("The quota of blue" in page, "It would go" in page) == (True, False)


def test_place_exits_0_only_for_what_would_be_built_now(cloud, host, place):
    cloud.launch(name="taken")

    for arguments, status, words in [
        (["--name", "free"], 0, "It would go to a"),
        (["--name", "taken"], 1, "already has an instance named taken"),
        (["--tenant", "blue"], 3, "The quota of blue"),
        (["--vcpus", "6"], 3, "needs 6 vCPUs, and the widest has 2 vCPUs"),
    ]:
        code, said = place(*arguments)
        assert (code, words in said) == (status, True), said

    Pulse.objects.filter(process=BEAT).delete()
    code, said = place()
    assert (code, said.startswith("Trimtab cannot tell. No pulse from the beat")) == (3, True)


def test_after_a_restore_a_dry_run_waits_as_the_launch_does(cloud, host, api, monkeypatch):
    monkeypatch.setattr(Restore, "why_held", lambda: "It waits for an admin.")

    answer, instance = api.post(f"{URL}dry-run/", SMALL).json(), cloud.launch()

    assert (answer["outcome"], answer["reason"]) == ("wait", instance.reason) == ("wait", "It waits for an admin.")


def test_other_data_and_bookings_add_up_and_what_guests_have_written_counts_once(cloud, host, api):
    def fits(disk_gb):
        return api.post(f"{URL}dry-run/", SMALL | {"disk_gb": disk_gb}).json()["outcome"] == "build"

    host.capacity = Capacity(2, 8192, disk_gb=250, disk_free_gb=74)
    host.report()
    assert [cloud.launch(disk_gb=70).state for _ in range(3)] == ["running", "failed", "failed"]
    assert "needs 70 GiB, and the most free is 4 GiB" in Instance.objects.filter(state="failed").first().reason

    host.capacity = Capacity(2, 8192, disk_gb=250, disk_free_gb=44, disk_written_gb=30)
    host.report()
    assert (fits(4), fits(5)) == (True, False)
    assert api.get("/api/v1/hypervisors/a/").json()["disk_gb"] == {"used": 246, "limit": 250, "physical": 250}

    api.patch("/api/v1/scheduler-settings/", {"disk_ratio": 1.5})  # of the 74 GiB that guests can have
    assert (fits(41), fits(42)) == (True, False)


def test_an_image_whose_file_is_cut_short_is_missing_and_is_not_placed(host, place):
    image = Image.objects.get(name="debian")
    store.path_of(image).write_bytes(b"short")
    code, said = place()
    assert (code, "has 5 bytes, not 512" in said) == (3, True)

    states.look_for_files()
    image.refresh_from_db()
    assert (image.state, "has 5 bytes, not 512" in image.reason) == ("missing", True)


def test_older_images_that_cannot_be_checked_do_not_starve_the_rest(cloud, monkeypatch):
    monkeypatch.setattr(states, "OLDER_AT_ONCE", 1)
    store.path_of(cloud.image("a-unreadable")).unlink()
    blank = cloud.image("z-blank")
    Image.objects.update(boot_checked=False)
    for _ in range(60):
        states.check_older()

    blank.refresh_from_db()
    assert blank.state == "unbootable"


def test_place_says_that_the_chosen_host_is_degraded(host, place):
    assert "degraded" not in place()[1]
    Hypervisor.objects.update(state="degraded", reason="Its test builds fail.")

    assert "But a is degraded, so the build may fail. Its test builds fail." in place()[1]
