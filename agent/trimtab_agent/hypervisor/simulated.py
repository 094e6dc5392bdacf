"""A hypervisor that runs nothing, for the demo and for tests. Its images and its pool are real."""

import re
import threading
from collections.abc import Sequence
from ipaddress import IPv4Network
from typing import Any
from urllib.parse import parse_qsl
from uuid import UUID

from msgspec.structs import replace

from trimtab_agent.hypervisor.driver import GIB, MIB, Domain, Failed, Machine, Mark
from trimtab_agent.hypervisor.pool import GuestFiles, Pool
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.shared import canary, guests
from trimtab_agent.shared.text import quoted
from trimtab_agent.system.durable import create_private

FILE = "simulated-guests.json"
NETWORK = "default"
ADDRESSES = IPv4Network("198.18.0.0/15")  # set aside for tests by RFC 2544


class SimulatedDriver:
    def __init__(self, query: str, folder: DataFolder, pool: Pool) -> None:
        self._size = {"vcpus": 16, "memory_mb": 65536, "disk_gb": 500}
        self._fails_builds = False
        for key, value in parse_qsl(query, keep_blank_values=True):
            if (key, value) == ("fails", "builds"):
                self._fails_builds = True
            elif key in self._size and re.fullmatch("[1-9][0-9]{0,8}", value):
                self._size[key] = int(value)
            else:
                raise CannotRun(
                    f"simulated:// does not take {quoted(f'{key}={value}')}. "
                    f"It takes vcpus, memory_mb and disk_gb, each a number above 0, and fails=builds."
                )
        self._folder = folder
        self._pool = pool
        self._lock = threading.RLock()
        self._domains = folder.read(FILE, dict[UUID, Domain]) or {}

    def machine(self) -> Machine:
        total = self._size["disk_gb"] * GIB
        used = sum(map(self.written_bytes, self.domains()))
        size = self._size["vcpus"], self._size["memory_mb"]
        return Machine(guests.SIMULATED, *size, total, max(0, total - used), networks=(NETWORK,))

    def domains(self) -> list[Domain]:
        return list(self._domains.values())

    def find(self, guest: UUID) -> Domain | None:
        return self._domains.get(guest)

    def leases(self, running: Sequence[Domain]) -> dict[UUID, guests.Leases]:
        """As on a routed network. The server knows which of the guests have no interface."""
        hosts = ADDRESSES.num_addresses - 2
        return {each.id: guests.Leases((str(ADDRESSES[1 + each.id.int % hosts]),)) for each in running}

    def written_bytes(self, domain: Domain) -> int:
        return domain.disk_gb * GIB // 4  # overlays are thin

    def make_disks(self, spec: guests.GuestSpec, files: GuestFiles) -> None:
        create_private(files.disk).close()

    def create_paused(self, guest: UUID, spec: guests.GuestSpec, files: GuestFiles, mark: Mark) -> None:
        if self._fails_builds and not mark.canary:
            raise Failed("This simulated hypervisor is set to fail every build.")
        if spec.bridge or spec.network not in ("", NETWORK):
            raise Failed(f"This host has no network or bridge {quoted(spec.bridge or spec.network)}.")
        domain = Domain(guest, spec.name, guests.PAUSED, spec.vcpus, spec.memory_mb, spec.disk_gb, mark=mark)
        with self._lock:
            self._save(self._domains | {guest: domain})

    def set_mark(self, guest: UUID, mark: Mark) -> None:
        self._update(guest, mark=mark)

    def set_autostart(self, guest: UUID, on: bool) -> None:
        """A simulated host never reboots."""

    def run(self, guest: UUID) -> None:
        if self._domains[guest].power != guests.RUNNING:
            self._boot(guest)
            self._update(guest, power=guests.RUNNING, why_off="")

    def ask_to_stop(self, guest: UUID) -> None:
        self._update(guest, power=guests.OFF, why_off=guests.SHUT_DOWN)

    def power_off(self, guest: UUID) -> None:
        if self._domains[guest].power != guests.OFF:
            self._update(guest, power=guests.OFF, why_off=guests.DESTROYED)

    def reboot(self, guest: UUID, force: bool) -> None:
        self._boot(guest)

    def remove(self, guest: UUID) -> None:
        with self._lock:
            self._save({key: domain for key, domain in self._domains.items() if key != guest})

    def _boot(self, guest: UUID) -> None:
        files = self._pool.files(guest)
        with files.image.open("rb") as image, files.serial_log.open("a", encoding="utf-8") as log:
            log.write(f"Booting {self._domains[guest].name}. This guest is simulated: no machine runs.\n")
            if canary.MARKER.encode() in image.read(MIB):
                log.write(canary.MARKER + "\n")

    def _update(self, guest: UUID, **changes: Any) -> None:
        with self._lock:
            self._save(self._domains | {guest: replace(self._domains[guest], **changes)})

    def _save(self, domains: dict[UUID, Domain]) -> None:
        self._folder.write(FILE, domains)
        self._domains = domains
