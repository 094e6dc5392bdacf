"""The driver for real guests."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from uuid import UUID

import libvirt

from trimtab_agent.hypervisor import firmware
from trimtab_agent.hypervisor.driver import Domain, Machine, Mark
from trimtab_agent.hypervisor.pool import GuestFiles, Pool
from trimtab_agent.hypervisor.qemu import domain_xml
from trimtab_agent.hypervisor.qemu.connection import Connection, ignoring
from trimtab_agent.hypervisor.qemu.inspection import best_kind, has_serial_bios, read_domain, uses_selinux
from trimtab_agent.hypervisor.qemu.leases import read_leases
from trimtab_agent.hypervisor.qemu.overlay import make_overlay
from trimtab_agent.hypervisor.qemu.seed import write_seed
from trimtab_agent.shared.guests import GuestSpec, Leases

REREAD_SECONDS = 15.0  # how soon an edit that leaves a domain's power alone is noticed
_GONE, _WRONG_STATE = libvirt.VIR_ERR_NO_DOMAIN, libvirt.VIR_ERR_OPERATION_INVALID


class LibvirtDriver:
    def __init__(self, uri: str, pool: Pool, selinux_logs: Path | None = None) -> None:
        self._connection = Connection(uri)
        self._pool = pool
        self._selinux_logs = selinux_logs
        self._kind: tuple[libvirt.virConnect, str] | None = None
        self._read: dict[tuple[object, ...], Domain] = {}
        self._changed_at = 0

    def machine(self) -> Machine:
        with self._connection.to("describe the host") as connection:
            _, memory_mb, vcpus, *_ = connection.getInfo()
            kind, networks = self._best_kind(connection), _networks(connection)
        bridges = tuple(path.parent.name for path in Path("/sys/class/net").glob("*/bridge"))
        return Machine(kind, vcpus, memory_mb, *self._pool.space(), networks, bridges)

    def domains(self) -> list[Domain]:
        """One call to libvirt while nothing changes, except for each foreign guest that shows no disk."""
        age, read = (self._changed_at, time.monotonic() // REREAD_SECONDS), {}
        with self._connection.to("list the guests") as connection:
            for domain, stats in connection.getAllDomainStats(libvirt.VIR_DOMAIN_STATS_STATE):
                state = stats["state.state"], stats["state.reason"]
                key: tuple[object, ...] = (domain.UUIDString(), domain.ID(), state, age)
                with ignoring(_GONE):
                    read[key] = self._read.get(key) or read_domain(domain, *state)
        # While libvirt is busy with another's guest, it gives no size for the disks. Ask again next time.
        self._read = {key: domain for key, domain in read.items() if domain.mark or domain.disk_gb}
        return list(read.values())

    def find(self, guest: UUID) -> Domain | None:
        with self._connection.to("look the guest up") as connection, ignoring(_GONE):
            domain = connection.lookupByUUIDString(str(guest))
            return read_domain(domain, *domain.state())
        return None

    def leases(self, running: Sequence[Domain]) -> dict[UUID, Leases]:
        return read_leases(self._connection, running)

    def written_bytes(self, domain: Domain) -> int:
        return self._pool.space_held_by(domain.disk_files)

    def make_disks(self, spec: GuestSpec, files: GuestFiles) -> None:
        make_overlay(files.disk, files.image.resolve(), spec.image.format, spec.disk_gb)
        write_seed(spec, files.seed)

    def create_paused(self, guest: UUID, spec: GuestSpec, files: GuestFiles, mark: Mark) -> None:
        with self._connection.to("define the guest") as connection:
            if self._selinux_logs and uses_selinux(connection.getCapabilities()):
                files.keep_log_under(self._selinux_logs)
            connection.defineXML(domain_xml.domain_xml(self._best_kind(connection), guest, spec, files, mark))
        with self._changing(guest, "start the guest") as domain:
            domain.createWithFlags(libvirt.VIR_DOMAIN_START_PAUSED)

    def set_mark(self, guest: UUID, mark: Mark) -> None:
        element = domain_xml.mark_xml(mark), domain_xml.PREFIX, domain_xml.NAMESPACE
        with self._changing(guest, "record the guest's state") as domain:
            domain.setMetadata(libvirt.VIR_DOMAIN_METADATA_ELEMENT, *element, libvirt.VIR_DOMAIN_AFFECT_CONFIG)

    def set_autostart(self, guest: UUID, on: bool) -> None:
        with self._changing(guest, "set whether the guest starts with the host") as domain:
            domain.setAutostart(int(on))

    def run(self, guest: UUID) -> None:
        with self._changing(guest, "start the guest") as domain:
            booting = self._booting(guest, domain)
            state, reason = domain.state()
            if state == libvirt.VIR_DOMAIN_SHUTOFF:
                with booting:
                    domain.create()
            elif state == libvirt.VIR_DOMAIN_PMSUSPENDED:
                domain.pMWakeup()
            elif state == libvirt.VIR_DOMAIN_PAUSED and reason != libvirt.VIR_DOMAIN_PAUSED_STARTING_UP:
                with booting:
                    domain.resume()

    def ask_to_stop(self, guest: UUID) -> None:
        with self._changing(guest, "ask the guest to stop") as domain, ignoring(_WRONG_STATE):
            domain.shutdownFlags(libvirt.VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN)

    def power_off(self, guest: UUID) -> None:
        with self._changing(guest, "power the guest off") as domain, ignoring(_WRONG_STATE):
            domain.destroy()

    def reboot(self, guest: UUID, force: bool) -> None:
        with self._changing(guest, "reboot the guest") as domain:
            if force:
                with self._booting(guest, domain):
                    domain.reset()
            else:
                domain.reboot(libvirt.VIR_DOMAIN_REBOOT_ACPI_POWER_BTN)

    def remove(self, guest: UUID) -> None:
        with self._changing(guest, "remove the guest") as domain, ignoring(_GONE):
            with ignoring(_WRONG_STATE):
                domain.destroy()
            domain.undefineFlags(
                libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE | libvirt.VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
            )

    @contextlib.contextmanager
    def _changing(self, guest: UUID, purpose: str) -> Iterator[libvirt.virDomain]:
        try:
            with self._connection.to(purpose) as connection:
                yield connection.lookupByUUIDString(str(guest))
        finally:
            self._changed_at = time.monotonic_ns()

    def _booting(self, guest: UUID, domain: libvirt.virDomain) -> contextlib.AbstractContextManager[None]:
        """A BIOS that does not write to the serial log would be waited for in vain."""
        return firmware.booting(self._pool.files(guest)) if has_serial_bios(domain) else contextlib.nullcontext()

    def _best_kind(self, connection: libvirt.virConnect) -> str:
        if self._kind is None or self._kind[0] is not connection:
            self._kind = connection, best_kind(connection.getCapabilities())
        return self._kind[1]


def _networks(connection: libvirt.virConnect) -> tuple[str, ...]:
    try:
        return tuple(connection.listNetworks())
    except libvirt.libvirtError:
        if not connection.isAlive():
            raise
        return ()  # libvirt's network driver is a separate part, which a host may lack
