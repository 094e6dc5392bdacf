import asyncio
import errno
import gzip
import hashlib
import io
import lzma
import os
import random
import struct
import subprocess

import pytest
from django.test import Client
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart

from apps.access.models import Tenant, User
from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry
from apps.hypervisors.images import actions, multipart, states, store
from apps.hypervisors.images.checks import qemu
from apps.hypervisors.images.tasks import check_images
from apps.hypervisors.models import Image, Instance
from project.gateway.app import Gateway
from tests.support.programs import program
from trimtab_agent.shared.canary import boot_sector

URL = "/api/v1/images/"
MIB = 2**20
DISK = boot_sector() + random.Random(1).randbytes(MIB // 4) + b"text " * 50_000 + bytes(368)


@pytest.fixture(autouse=True)
def _own_store(settings, tmp_path, monkeypatch):
    settings.DATA_DIR = tmp_path / "data"
    monkeypatch.setattr("django.db.transaction.on_commit", lambda callback, robust=False: callback())


@pytest.fixture
def member_of(api_as):
    return lambda name, **quotas: api_as(tenant=Tenant.objects.get_or_create(name=name, **quotas)[0])


@pytest.fixture
def converted(tmp_path):
    def convert(*options, content=DISK, to="qcow2"):
        (tmp_path / "in").write_bytes(content)
        command = [program("qemu-img", "qemu-utils"), "convert", "-f", "raw", "-O", to, *options, "in", "out"]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        return (tmp_path / "out").read_bytes()

    return convert


@pytest.fixture
def created(tmp_path):
    def create(*arguments):
        command = [program("qemu-img", "qemu-utils"), "create", "-f", "qcow2", "made", *arguments]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        return (tmp_path / "made").read_bytes()

    return create


def body_of(content=DISK, **fields):
    return encode_multipart(BOUNDARY, {"name": "disk", "format": "raw", **fields, "file": io.BytesIO(content)})


def send(client, body, **extra):
    return client.generic("POST", URL, body, MULTIPART_CONTENT, **extra)


def upload(client, content=DISK, **fields):
    return send(client, body_of(content, **fields))


def files():
    return sorted(path.name for path in store.folder().glob("*"))


def judged(content, declared):
    image = Image(name=f"disk-{Image.objects.count()}", format=declared)
    actions.add_image(image, content, actor=SYSTEM)
    states.check_image(image)
    assert store.path_of(image).exists() == (image.state != "rejected")
    return image


def reason_for(content, declared):
    image = judged(content, declared)
    assert image.state == "rejected", image.reason
    return image.reason


def patched(content, offset, replacement):
    return content[:offset] + replacement + content[offset + len(replacement) :]


def partitioned(kind, sectors):
    return patched(DISK, 446, struct.pack("<B3xB3xII", 0, kind, 1, sectors))


def for_uefi(boot_code):
    """A GPT with an EFI system partition. With boot code, it is a hybrid."""
    header = b"EFI PART" + bytes(24) + struct.pack("<Q32xQII", len(DISK) // 512 - 1, 2, 128, 128)
    entries = bytes(128) + bytes.fromhex("28732ac11ff8d211ba4b00a0c93ec93b")
    return patched(patched(partitioned(0xEE, 0xFFFFFFFF), 0, boot_code[:440]), 512, header.ljust(512, b"\0") + entries)


def test_an_upload_is_stored_checked_audited_and_deleted(api):
    digest = hashlib.sha256(DISK).hexdigest()
    made = upload(api, name="debian-12.5", sha256=digest.upper(), description="Für <alle>")
    assert (made.status_code, made.json()["state"], made.json()["tenant"]) == (201, "checking", None)
    assert store.path_of(Image.objects.get()).read_bytes() == DISK

    check_images()

    image = api.get(f"{URL}debian-12.5/").json()
    assert (image["state"], image["size"], image["virtual_size"]) == ("ready", len(DISK), len(DISK))
    assert (image["sha256"], image["description"], files()) == (digest, "Für <alle>", [image["id"]])
    assert (api.delete(f"{URL}debian-12.5/").status_code, files()) == (204, [])
    assert [entry.action for entry in AuditEntry.objects.all()[:2]] == ["image.delete", "image.create"]


@pytest.mark.parametrize("step", [1, 7, 4096])
def test_a_body_is_read_the_same_however_it_is_cut_up(step):
    content = f"\r\n--{BOUNDARY[:-1]}\r\n\r\n--\r".encode() * 9
    stream = io.BytesIO(body_of(content))

    parts = multipart.parts(lambda size: stream.read(step), MULTIPART_CONTENT)

    assert {part.name: b"".join(part.chunks) for part in parts} == {"name": b"disk", "format": b"raw", "file": content}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (body_of(name="a b"), '"name"'),
        (body_of(format="vmdk"), "Use qcow2 or raw"),
        (body_of(sha256="abc"), "64 hexadecimal"),
        (body_of(sha256="0" * 64), hashlib.sha256(DISK).hexdigest()),
        (body_of(tenant="nobody"), "no tenant named"),
        (body_of(tenant="a\0"), '"tenant"'),
        (body_of(tennant="acme"), "Unknown field"),
        (body_of(name=["a", "b"]), "sent twice"),
        (body_of(description="X").replace(b"\r\nX\r\n", b"\r\n\xff\r\n"), "not UTF-8"),
        (body_of(description="x" * 5000), "description is longer than"),
        (body_of(b""), "The file is empty"),
        (body_of()[:-5000], "broke off"),
        (encode_multipart(BOUNDARY, {"name": "a", "format": "raw"}), "file=@PATH"),
        (encode_multipart(BOUNDARY, {"name": "a", "format": "raw", "file": "disk.img"}), "file=@PATH"),
        (encode_multipart(BOUNDARY, {"file": io.BytesIO(DISK), "name": "a"}), '"format"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_names_its_fault_and_leaves_nothing(api, body, words):
    response = send(api, body)

    assert (response.status_code, words in response.text) == (400, True), response.text
    assert (files(), Image.objects.count()) == ([], 0)


def test_json_is_told_what_to_send_instead(api):
    assert "Send multipart/form-data" in api.post(URL, {"name": "a"}).json()["detail"]


def test_rights_and_sizes_are_judged_before_the_body_is_read(api, api_as, member_of, console_as, settings):
    def status(client, size, **extra):
        stream = io.BytesIO(body_of())
        response = send(client, b"x", CONTENT_LENGTH=str(size), **{"wsgi.input": stream}, **extra)
        assert stream.tell() == 0
        return response.status_code

    settings.MAX_IMAGE_BYTES = 2**60
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(User.objects.create(username="operator", role="operator"))
    browser.get("/images/new/")

    assert (status(Client(), MIB), status(api_as("viewer"), MIB), status(browser, MIB)) == (401, 403, 403)
    assert (status(member_of("acme", max_image_gb=1), 2**31), status(api, 2**61), status(api, 2**59)) == (409, 413, 507)
    token = browser.cookies["trimtab_csrf"].value
    assert send(browser, body_of(), HTTP_X_CSRFTOKEN=token).status_code == 201


def test_the_gateway_ends_the_body_of_an_upload_that_stalls(settings):
    settings.UPLOAD_STALL_SECONDS = 0.05
    scope = {"type": "http", "http_version": "1.1", "method": "POST", "path": URL, "query_string": b""}
    scope["headers"] = [(b"content-length", b"8")]
    arriving, answered = asyncio.Queue(), asyncio.Queue()
    arriving.put_nowait({"type": "http.request", "body": b"half", "more_body": True})

    def echo(environ, start_response):
        start_response("200 OK", [])
        return [environ["wsgi.input"].read()]

    asyncio.run(asyncio.wait_for(Gateway(echo)(scope, arriving.get, answered.put), 10))

    assert [answered.get_nowait().get("body") for _ in range(2)] == [None, b"half"]


def test_the_quota_holds_against_an_upload_that_finished_meanwhile(member_of, monkeypatch):
    member, write = member_of("acme", max_image_gb=1), store.write

    def overtaken(image, chunks):
        Image.objects.create(name="other", tenant=Tenant.objects.get(), size=2**30 - 1000)
        return write(image, chunks)

    monkeypatch.setattr(store, "write", overtaken)
    response = upload(member)

    assert (response.status_code, "1000 bytes of its 1 GiB" in response.text, files()) == (409, True, [])


def test_a_disk_that_fills_up_leaves_nothing(api, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    response = upload(api)

    assert (response.status_code, "disk is full" in response.text) == (507, True)
    assert (files(), Image.objects.count()) == ([], 0)


def test_the_sweep_takes_what_a_crash_left_and_nothing_else(api, monkeypatch):
    upload(api)
    kept, crashed, unmarked, slow = Image.objects.get(), Image(), Image(), Image()
    for image in (crashed, unmarked):
        store.write(image, [DISK])
    for image in (crashed, kept):
        store.path_of(image).with_suffix(".unsettled").touch()
    before = files()
    store.sweep()
    assert files() == before

    monkeypatch.setattr(store, "SWEEP_AFTER_SECONDS", -1)
    with store.adding(slow):
        store.write(slow, [DISK])
        store.sweep()

    assert files() == sorted(str(image.pk) for image in (kept, unmarked, slow))


def test_a_name_is_reused_only_after_a_rejection(api):
    upload(api, b"junk")
    check_images()
    assert (api.get(f"{URL}disk/").json()["state"], files()) == ("rejected", [])

    assert upload(api).status_code == 201
    assert "exists, and its content never changes" in upload(api).json()["name"][0]
    assert files() == [str(Image.objects.get().pk)]


def test_a_tenant_has_its_own_images_and_the_published_ones(api, member_of):
    acme, rival = member_of("acme"), member_of("rival")

    def owner(client, path="disk/"):
        response = client.get(URL + path)
        return response.json()["tenant"] if response.status_code == 200 else response.status_code

    assert upload(acme, tenant="").json()["tenant"] == owner(api) == "acme"
    assert (owner(rival), owner(rival, "disk/?tenant=acme"), rival.get(URL).json()["count"]) == (404, 404, 0)
    assert upload(rival, tenant="acme").status_code == upload(rival, tenant="nobody").status_code == 403
    assert (upload(api, tenant="rival").status_code, owner(api), owner(api, "disk/?tenant=rival")) == (
        201,
        409,
        "rival",
    )
    assert upload(api).status_code == 201
    assert (owner(api), owner(acme), owner(acme, "disk/?tenant=")) == (None, "acme", None)
    assert [acme.delete(f"{URL}disk/").status_code for _ in range(2)] == [204, 403]


def test_an_image_in_use_stays(api, api_as):
    upload(api)
    size = {"vcpus": 1, "memory_mb": 32, "disk_gb": 1}
    instance = Instance.objects.create(name="web", tenant=Tenant.default(), image=Image.objects.get(), **size)

    refused = api.delete(f"{URL}disk/")
    assert (refused.status_code, "default/web" in refused.text, len(files())) == (409, True, 1)
    instance.become("deleted")
    assert [client.delete(f"{URL}disk/").status_code for client in (api_as("viewer"), api)] == [403, 204]


def test_the_console_offers_each_person_only_what_they_may_do(api, member_of, console_as):
    upload(api, name="shared", description="<b>bold</b>")
    upload(member_of("acme"), name="ours")
    upload(member_of("rival"), name="theirs")
    member, viewer = Client(), console_as("viewer")
    member.force_login(User.objects.create(username="m", role="tenant", tenant=Tenant.objects.get(name="acme")))

    page = member.get("/images/")

    assert {row["name"]: len(row["buttons"]) for row in page.context["rows"]} == {"acme/ours": 1, "shared": 0}
    assert "&lt;b&gt;bold" in page.text
    assert "rival" not in page.text + member.get("/images/new/").text + member.get("/images/?export=csv").text
    assert ("/images/new/" in viewer.get("/images/").text, viewer.get("/images/new/").status_code) == (False, 403)


def test_sound_disks_are_ready(converted, created):
    raws = [boot_sector(), partitioned(0x83, len(DISK) // 512 - 1), partitioned(0xEE, 0xFFFFFFFF)]
    qcow2s = [
        converted(content=boot_sector()),
        converted("-o", "preallocation=metadata"),
        converted(content=for_uefi(DISK)),
    ]

    images = [judged(each, "raw") for each in (*raws, DISK)] + [judged(each, "qcow2") for each in qcow2s]

    assert [(image.state, image.reason) for image in images] == [("ready", "")] * 7
    assert [image.virtual_size for image in images[-3:]] == [512, len(DISK), len(DISK)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (bytes(MIB), "55aa"),
        (random.Random(2).randbytes(MIB), "55aa"),
        (patched(partitioned(0x83, 8), 0, bytes(440)), "no boot code"),
        (patched(partitioned(0xEF, 8), 0, bytes(440)), "It needs UEFI"),
        (for_uefi(bytes(440)), "It needs UEFI"),
        (partitioned(0x83, len(DISK) // 512), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_disk_that_no_bios_can_boot_is_rejected_alike_as_raw_and_as_qcow2(converted, content, words):
    assert words in reason_for(content, "raw")
    assert reason_for(converted(content=content), "qcow2") == reason_for(content, "raw")


def test_a_qcow2_that_is_empty_or_cannot_be_unpacked_is_rejected(converted, created):
    packed = converted("-c", content=boot_sector().ljust(2**16, b"x"))

    assert "55aa" in reason_for(created("1G"), "qcow2")
    assert "cannot read its first sectors" in reason_for(patched(packed, 0x50000, b"\xff" * 16), "qcow2")


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-c",
        "-c -o compression_type=zstd",
        "-o compat=0.10",
        "-o cluster_size=512",
        "-o cluster_size=2M",
        "-o extended_l2=on",
    ],
)
def test_each_kind_of_qcow2_passes_whole_and_fails_cut_short(converted, options):
    whole = converted(*options.split(), content=DISK.ljust(MIB // 2, b"x") * 4)

    assert judged(whole, "qcow2").state == "ready"
    for length in (len(whole) - 1024, len(whole) // 2, 600, 30):
        assert "truncated" in reason_for(whole[:length], "qcow2"), length


def test_another_format_is_named(converted):
    disguised = {name: converted(to=name.lower()) for name in ("qcow2", "VMDK", "VDI", "QED")}
    disguised |= {"VHD": converted(to="vpc"), "a VHD": converted("-o", "subformat=fixed", to="vpc")}
    disguised |= {"VMDK descriptor": converted("-o", "subformat=monolithicFlat", to="vmdk")}
    disguised |= {"gzip": gzip.compress(DISK), "xz": lzma.compress(boot_sector())}
    marks = {"VHDX": b"vhdxfile", "LUKS": b"LUKS\xba\xbe", "zip": b"PK\x03\x04"}
    disguised |= {name: patched(DISK, 0, mark) for name, mark in marks.items()}

    for name, content in disguised.items():
        assert name in reason_for(content, "raw").partition("looks like")[2]
    assert "looks like a VMDK" in reason_for(disguised["VMDK"], "qcow2")
    assert "no qcow2 header" in reason_for(DISK, "qcow2")


def test_our_own_checks_reject_before_qemu_opens_the_file(converted, created, monkeypatch):
    good = converted()
    gpt = patched(partitioned(0xEE, 0xFFFFFFFF), 512, b"EFI PART" + bytes(24) + struct.pack("<Q", 10**6))
    faults = [
        ("backing file", created("1M", "-u", "-b", "in", "-F", "raw"), "qcow2"),
        ("data file", created("1M", "-o", "data_file=data.raw"), "qcow2"),
        ("virtual size is 100 TiB", created("100T"), "qcow2"),
        ("less than one sector", created("0"), "qcow2"),
        ("encrypted", patched(good, 35, b"\x02"), "qcow2"),
        ("marked it as corrupt", patched(good, 79, b"\x02"), "qcow2"),
        ("incompatible bit 8", patched(good, 78, b"\x01"), "qcow2"),
        ("cluster size", patched(good, 23, b"\x40"), "qcow2"),
        ("version 9", patched(good, 7, b"\x09"), "qcow2"),
        ("L1 table", patched(good, 36, b"\xff"), "qcow2"),
        ("55aa", bytes(4096), "raw"),
        ("truncated", partitioned(0x83, len(DISK) // 512), "raw"),
        ("truncated", gpt, "raw"),
    ]
    monkeypatch.setattr(qemu, "confirm", lambda *arguments: pytest.fail("QEMU was asked"))

    for words, content, declared in faults:
        assert words in reason_for(content, declared)


def test_damage_that_only_qemu_sees_is_rejected_without_the_servers_path(converted):
    good = converted()

    assert "qemu-img check says" in reason_for(patched(good, 0x20000, bytes(64)), "qcow2")  # the refcount block
    reason = reason_for(patched(good, 99, b"\x09"), "qcow2")  # the width of a refcount
    assert ("qemu-img info says" in reason, str(store.folder()) in reason) == (True, False)


def test_without_qemu_img_a_qcow2_waits_until_it_is_installed(converted, monkeypatch):
    content = converted()
    with monkeypatch.context() as without:
        without.setattr(qemu, "PROGRAM", "not-installed")
        waiting, raw = judged(content, "qcow2"), judged(DISK, "raw")
    assert (waiting.state, "qemu-utils" in waiting.reason, raw.state) == ("checking", True, "ready")

    check_images()

    assert set(Image.objects.values_list("state", "reason")) == {("ready", "")}


@pytest.mark.parametrize(
    ("script", "state", "words"),
    [
        ("echo missing library >&2; exit 1", "checking", "missing library"),
        ("kill -9 $$", "checking", "status -9"),
        ("echo fine", "checking", "JSON"),
        ("exec /bin/sleep 9", "checking", "did not finish"),
        ("echo $(ulimit -t) $(ulimit -v) >&2; exit 1", "checking", "30 1048576"),
        ("kill -XCPU $$", "rejected", "CPU time"),
    ],
)
def test_a_failing_qemu_img_is_the_servers_trouble_unless_the_image_used_up_its_cpu_time(
    converted, tmp_path, monkeypatch, script, state, words
):
    content, stand_in = converted(), tmp_path / "stand-in"
    stand_in.write_text(f"#!/bin/sh\n{script}\n")
    stand_in.chmod(0o700)
    monkeypatch.setattr(qemu, "PROGRAM", str(stand_in))
    if "sleep" in script:
        monkeypatch.setattr(qemu, "WALL_SECONDS", 0.1)

    image = judged(content, "qcow2")

    assert (image.state, words in image.reason) == (state, True), image.reason


def test_a_file_that_the_server_cannot_read_is_not_rejected(api):
    upload(api)
    store.path_of(Image.objects.get()).unlink()

    check_images()

    assert (Image.objects.get().state, "No such file" in Image.objects.get().reason) == ("checking", True)


def test_an_image_is_not_ready_while_its_file_is_gone(api, tmp_path):
    path = store.path_of(judged(DISK, "raw"))

    path.rename(tmp_path / "aside")
    check_images()
    shown = api.get(f"{URL}disk-0/").json()
    assert (shown["state"], "gone from the server" in shown["reason"]) == ("missing", True)

    (tmp_path / "aside").rename(path)
    check_images()
    assert Image.objects.values_list("state", "reason").get() == ("ready", "")


def test_an_image_stored_before_the_boot_check_gets_it_and_keeps_its_file(api, converted, created):
    for name, content in (("blank", created("1M")), ("sound", converted())):
        actions.add_image(Image(name=name, format="qcow2"), content, actor=SYSTEM)
    Image.objects.update(state="ready", virtual_size=len(DISK))

    check_images()

    assert dict(Image.objects.values_list("name", "state")) == {"blank": "unbootable", "sound": "ready"}
    assert (len(files()), Image.objects.filter(boot_checked=False).count()) == (2, 0)
    launch = api.post("/api/v1/instances/", {"name": "web", "image": "blank", "vcpus": 1, "memory_mb": 64})
    assert (launch.status_code, "cannot boot. It is not a bootable disk" in launch.text) == (400, True)
