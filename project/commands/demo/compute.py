"""The demo's hypervisors, tenants and instances."""

from dataclasses import replace

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from apps.access.actions import save_tenant
from apps.access.models import Tenant
from apps.core import clocks
from apps.core.actor import SYSTEM
from apps.hypervisors import evidence_store, trials
from apps.hypervisors.actions.hypervisors import probe
from apps.hypervisors.actions.instances import Launch, create_instance
from apps.hypervisors.images.actions import add_image
from apps.hypervisors.models import Hypervisor, Image, Instance
from apps.hypervisors.scheduler.evidence.trials import due as trials_due
from project.commands.demo.agents import demo_agent, folder_of
from project.commands.endpoint import Endpoint
from project.commands.supervisor import Supervisor
from trimtab_agent.shared.canary import boot_sector

SOUND, BROKEN, FLAKY = "hv-1", "hv-2", "hv-3"
_SIMULATED = {
    SOUND: "simulated://?vcpus=4&memory_mb=16384&disk_gb=200",
    BROKEN: "simulated://?vcpus=4&memory_mb=16384&disk_gb=200",
    FLAKY: "simulated://?vcpus=16&memory_mb=65536&disk_gb=800&fails=builds",
}
# Tenant, image and instance.
_WORK = [("shop", "storefront", "shop-1"), ("search", "indexer", "index-1"), ("reports", "batch", "nightly")]
NETWORK = "default"  # every simulated hypervisor has it
PATIENCE = 60


def start_hypervisors(supervisor: Supervisor, endpoint: Endpoint, libvirt: str | None) -> None:
    for host, simulated in _SIMULATED.items():
        more = ["--http", "off", "--libvirt", libvirt or simulated, "--pool", str(folder_of(host) / "pool")]
        child = demo_agent(host, "production", "compute", endpoint, more)
        if host == BROKEN:
            (folder_of(host) / "pool").write_text("The demo put this file where the pool should be. Remove it.\n")
        supervisor.start(child)
    for tenant, image, _ in _WORK:
        save_tenant(Tenant(name=tenant, max_instances=10, max_memory_mb=16384, networks=[NETWORK]), actor=SYSTEM)
        described = Image(name=image, format=Image.Format.RAW, description="A boot sector that prints one line")
        add_image(described, boot_sector(f"Hello from the demo's {image} image."), actor=SYSTEM)


def stage(supervisor: Supervisor, libvirt: str | None) -> list[str]:
    reporting, unchecked = Hypervisor.objects.filter(problem=""), Image.objects.exclude(state=Image.State.READY)
    if not supervisor.run_until(lambda: reporting.count() == len(_SIMULATED) and not unchecked.exists(), PATIENCE):
        return ["         Its hypervisors did not all report; see above."]
    broken = reporting.filter(host__name=BROKEN)
    probe(broken.get(), actor=SYSTEM)
    supervisor.run_until(broken.filter(state=Hypervisor.State.BROKEN).exists, PATIENCE)
    sizes = (1, 32, 1) if libvirt else (2, 4096, 40)
    for tenant, image, name in _WORK:
        launch = Launch(image, sizes[0], sizes[1], name, sizes[2], tenant)
        create_instance(launch if libvirt else replace(launch, network=NETWORK, ssh_keys=[_key()]), actor=SYSTEM)
        supervisor.run_until(_all_is_settled, PATIENCE)
    if libvirt:
        return [
            f"         The pool of {BROKEN} cannot be written. Delete the instances before you stop: they are real."
        ]
    return [
        f"         The hypervisors are simulated. The pool of {BROKEN} cannot be written, and {FLAKY} fails builds."
    ]


def _key() -> str:
    """Its private half is not kept."""
    return Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def _all_is_settled() -> bool:
    evidence = evidence_store.load()
    on_trial = trials.in_flight().exists() or trials_due(evidence, evidence.hosts, clocks.listened())
    under_way = Instance.objects.exclude(state__in=[Instance.State.RUNNING, Instance.State.FAILED])
    return not under_way.exists() and not on_trial and not any(map(evidence.is_under_test, evidence.hosts))
