"""Hypervisors, images and instances on a real server, through its API."""

from tests.support.fleet import unique
from tests.support.waiting import until
from trimtab_agent.shared.canary import boot_sector

MARKER = "THE-GUEST-HAS-BOOTED"


def add_hypervisor(server, uri="simulated://", *arguments, **options):
    agent = server.agent("--libvirt", uri, "--allow-plain-http", *arguments, hypervisor=True, **options)
    until(lambda: [row for row in server.rows("hypervisors") if row["name"] == agent.name and row["vcpus"]["limit"]])
    return agent


def upload(server, content=None):
    name = unique("image")
    parts = {"data": {"name": name, "format": "raw"}, "files": {"file": content or boot_sector(MARKER)}}
    server.http.post("/api/v1/images/", headers=server.as_admin, **parts).raise_for_status()
    until(lambda: server.api("GET", f"images/{name}/")["state"] == "ready", "the image's check")
    return name


def launch(server, image, **fields):
    """Returns its route."""
    made = server.api(
        "POST", "instances/", {"name": unique("vm"), "image": image, "vcpus": 1, "memory_mb": 32} | fields
    )
    return f"instances/{made['id']}/"


def state_of(server, instance):
    return server.api("GET", instance)["state"]


def reach(server, instance, state):
    until(lambda: state_of(server, instance) in (state, "failed"), f"the instance to be {state}")
    found = server.api("GET", instance)
    assert found["state"] == state, found["reason"]
    return found


def serial_log(server, instance):
    return server.http.get(f"/api/v1/{instance}console/", headers=server.as_admin).raise_for_status().text
