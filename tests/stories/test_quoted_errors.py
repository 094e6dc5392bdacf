"""A finding quotes only an error that counted against what it accuses."""

from apps.findings.models import Finding
from trimtab_agent.shared import guests


def test_a_tenants_bad_image_is_not_quoted_against_a_degraded_host(cloud):
    host = cloud.add("a", memory_mb=65536)
    cloud.add("b")
    host.fails = lambda order: "No such device." if order.wish == guests.BUILD else ""
    for number in range(3):
        cloud.launch(tenant=f"t{number}", image=cloud.image(f"image-{number}").name)
    bad = cloud.image("bad", tenant="t")
    host.fails = lambda order: "Image is corrupt." if order.spec and order.spec.image.sha256 == bad.sha256 else ""

    cloud.launch(image="bad", tenant="t", memory_mb=16384)

    assert host.row.attempts.filter(reason="Image is corrupt.").exists()
    finding = Finding.objects.open().get(kind="hypervisor.degraded")
    assert "No such device." in finding.cause
    assert "corrupt" not in f"{finding.cause} {finding.evidence} {host.row.reason}"


def test_a_broken_hosts_error_is_not_quoted_against_a_quarantined_image(cloud):
    cloud.add(*"abcdef")
    bad = cloud.image("bad", tenant="t")
    for host in cloud.hosts.values():
        host.fails = lambda order: "Image is corrupt." if order.spec and order.spec.image.sha256 == bad.sha256 else ""
    cloud.launch(image="bad", tenant="t")
    cloud.wait(20)
    broken = cloud.add("z", memory_mb=65536)
    broken.fails = lambda order: "The pool is read-only." if order.spec else ""
    waiting = cloud.ask(image="bad", tenant="t", memory_mb=16384)
    broken.hangs = True
    cloud.launch(image="bad", tenant="t")
    cloud.wait(20)
    broken.hangs = False
    cloud.wait(1)

    assert waiting.attempts.get().reason == "The pool is read-only."
    finding = Finding.objects.open().get(kind="image.quarantined")
    assert (finding.cause.endswith("Image is corrupt."), "z" in finding.evidence["rows"][0]["values"][0]) == (
        True,
        False,
    )
