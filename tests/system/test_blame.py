"""A host that fails builds, with a real server and real agents."""

from tests.support.compute import add_hypervisor, launch, reach, upload
from tests.support.waiting import until
from trimtab_agent.shared.canary import boot_sector


def test_one_failed_build_of_the_only_tenant_gets_a_faulty_host_degraded(own_server):
    server = own_server().start()
    faulty = add_hypervisor(server, "simulated://?fails=builds&disk_gb=5000&memory_mb=655360")
    sound = add_hypervisor(server)
    upload(server, boot_sector("Another"))  # which the test builds must fetch, since no instance has

    assert reach(server, launch(server, upload(server)), "running")["host"] == sound.name

    finding = server.finding("hypervisor.degraded")
    assert finding["host"] == faulty.name
    assert "passed on another host: This simulated hypervisor is set to fail" in finding["cause"]
    states = {row["name"]: row["state"] for row in server.rows("hypervisors")}
    assert states == {faulty.name: "degraded", sound.name: "healthy"}
    until(lambda: server.api("GET", f"hypervisors/{faulty.name}/")["penalty"] == 1, "the trial's end")
    until(lambda: len(list(sound.data.glob("pool/guests/*"))) == 1, "the controls to be discarded")
