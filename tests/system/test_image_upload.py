"""Uploads to a real web process, checked by a real worker."""

import contextlib
import hashlib
import re
import socket
from pathlib import Path

import pytest
from playwright.sync_api import expect

from project.gateway.django_pools import UPLOAD_THREADS
from tests.support.compute import add_hypervisor, launch, reach
from tests.support.waiting import PATIENCE, until
from trimtab_agent.shared.canary import boot_sector

expect.set_options(timeout=PATIENCE * 1000)
MIB = 2**20


def disk(path, size):
    with path.open("wb") as file:
        file.write(boot_sector())
        file.truncate(size)
    return path


def upload(server, name, path):
    with path.open("rb") as file:
        return server.http.post(
            "/api/v1/images/",
            data={"name": name, "format": "raw"},
            files={"file": file},
            headers=server.as_admin,
        )


def half_sent(server, name):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE)
    head = (
        f"POST /api/v1/images/ HTTP/1.1\r\nHost: trimtab\r\nAuthorization: Bearer {server.admin_secret}\r\n"
        f"Content-Type: multipart/form-data; boundary=cut\r\nContent-Length: {2 * MIB}\r\n\r\n"
        f'--cut\r\nContent-Disposition: form-data; name="name"\r\n\r\n{name}\r\n'
        '--cut\r\nContent-Disposition: form-data; name="format"\r\n\r\nraw\r\n'
        '--cut\r\nContent-Disposition: form-data; name="file"; filename="disk"\r\n\r\n'
    )
    connection.sendall(head.encode() + boot_sector().ljust(MIB, b"\0"))
    return connection


def files(server):
    return set((server.data / "images").glob("*"))


def memory_mib(process, field):
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in process.pids]
    return sum(int(re.search(rf"{field}:\s+(\d+)", status)[1]) for status in statuses) / 1024


def test_a_large_upload_takes_no_more_memory_than_a_small_one(server, name, tmp_path):
    upload(server, f"{name}.small", disk(tmp_path / "small", MIB)).raise_for_status()
    large, before = disk(tmp_path / "large", 200 * MIB), memory_mib(server.web, "VmHWM")

    made = upload(server, name, large).raise_for_status().json()

    assert memory_mib(server.web, "VmHWM") - before < 20
    with large.open("rb") as file:
        assert (made["size"], made["sha256"]) == (200 * MIB, hashlib.file_digest(file, "sha256").hexdigest())
    until(lambda: server.api("GET", f"images/{name}/")["state"] == "ready", "the worker's verdict")
    server.api("DELETE", f"images/{name}/")
    assert not [path for path in files(server) if made["id"] in path.name]


def test_a_large_image_reaches_a_hypervisor_whole_and_is_never_held_in_memory(server, name, tmp_path):
    add_hypervisor(server)
    upload(server, name, disk(tmp_path / "large", 100 * MIB)).raise_for_status()
    until(lambda: server.api("GET", f"images/{name}/")["state"] == "ready", "the worker's verdict")
    before = memory_mib(server.web, "VmHWM")

    reach(server, launch(server, name), "running")  # the agent checks the image's SHA-256

    assert memory_mib(server.web, "VmHWM") - before < 50


def test_slow_uploads_starve_nothing_and_leave_nothing_when_they_break_off(server, name):
    before = files(server)
    with contextlib.ExitStack() as connections:
        for number in range(UPLOAD_THREADS):
            connections.enter_context(half_sent(server, f"{name}.{number}"))
        until(lambda: len(files(server) - before) == 2 * UPLOAD_THREADS, "each upload's file and mark")
        assert server.rows("images", q=f"{name}.") == []

    until(lambda: files(server) <= before, "the files to go")
    assert server.rows("images", q=f"{name}.") == []


@pytest.fixture
def members_page(browser, server, name):
    password = "a long passphrase"
    server.api("POST", "tenants/", {"name": name, "max_image_gb": 1})
    server.api("POST", "users/", {"username": name, "password": password, "role": "tenant", "tenant": name})
    with browser.new_page(base_url=server.url) as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.goto("/images/new/")
        page.get_by_label("Username").fill(name)
        page.get_by_label("Password").fill(password)
        page.get_by_role("button", name="Log in").click()
        yield page
    assert faults == []


def test_a_member_uploads_in_the_browser_mends_a_fault_and_deletes(members_page, server, name, tmp_path):
    page, send = members_page, members_page.get_by_role("button", name="Upload")
    page.get_by_label("File").set_input_files(disk(tmp_path / "my disk.img", 2 * MIB))
    expect(page.get_by_label("Format")).to_have_value("raw")
    page.get_by_label("Description").fill("<b>kept</b>")
    send.click()
    expect(page.get_by_role("alert").filter(has_text="A name is")).to_be_visible()

    page.get_by_label("Name").fill("mine.1")
    network = page.context.new_cdp_session(page)
    slowly = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 2 * MIB}
    network.send("Network.enable")
    network.send("Network.emulateNetworkConditions", slowly)
    page.evaluate("""() => {
        const bar = document.querySelector("progress");
        const note = () => bar.value % 1 && (sessionStorage.partWay = bar.value);
        new MutationObserver(note).observe(bar, {attributes: true});
    }""")
    send.click()

    row = page.get_by_role("row").filter(has_text="mine.1")
    expect(row).to_contain_text("ready")
    expect(row).to_contain_text("<b>kept</b>")
    assert 0 < float(page.evaluate("sessionStorage.partWay")) < 1
    page.on("dialog", lambda dialog: dialog.accept())
    row.get_by_role("button", name="Delete").click()
    expect(row).to_have_count(0)
    assert server.rows("images", tenant=name) == []
