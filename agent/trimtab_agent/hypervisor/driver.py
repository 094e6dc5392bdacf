"""What the order logic needs of a hypervisor. Every call may block, so none is made on the event loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol
from uuid import UUID

import msgspec

from trimtab_agent.hypervisor.pool import GuestFiles
from trimtab_agent.shared.guests import GuestSpec, Leases

MIB, GIB = 2**20, 2**30


class Failed(Exception):
    """The message is one plain sentence, fit for the server to show."""


class NoRoom(Failed):
    pass


class Unavailable(Failed):
    """libvirt cannot be reached, so the call may or may not have had its effect."""


class Mark(msgspec.Struct, frozen=True):
    """What Trimtab keeps with a domain that it made."""

    host: str
    name: str
    disk_gb: int
    step: int  # the last that was carried out
    has_run: bool = False
    canary: bool = False
    guest: str = ""  # the domain's own ID, which tells it from a clone
    instance: str = ""
    install: str = ""  # release 1 wrote none

    def names_host(self, host: str) -> bool:
        return self.host.lower() == host.lower()


class Domain(msgspec.Struct, frozen=True):
    id: UUID
    name: str
    power: str
    vcpus: int
    memory_mb: int
    disk_gb: int
    why_off: str = ""
    mark: Mark | None = None
    disk_files: tuple[str, ...] = ()
    network: str = ""  # the libvirt network of its first interface
    mac: str = ""  # of that interface

    @property
    def own_mark(self) -> Mark | None:
        """None for a clone, which bears the original's."""
        return self.mark if self.mark and self.mark.guest == str(self.id) else None


@dataclass(frozen=True)
class Machine:
    driver: str
    vcpus: int
    memory_mb: int
    disk_bytes: int
    free_bytes: int
    networks: tuple[str, ...] = ()
    bridges: tuple[str, ...] = ()


class Driver(Protocol):
    def machine(self) -> Machine: ...

    def domains(self) -> list[Domain]: ...

    def find(self, guest: UUID) -> Domain | None: ...

    def leases(self, running: Sequence[Domain]) -> dict[UUID, Leases]:
        """For each of them."""

    def written_bytes(self, domain: Domain) -> int:
        """What its disks hold of the pool's file system."""

    def make_disks(self, spec: GuestSpec, files: GuestFiles) -> None: ...

    def create_paused(self, guest: UUID, spec: GuestSpec, files: GuestFiles, mark: Mark) -> None:
        """A persistent domain that does not start with the host."""

    def set_mark(self, guest: UUID, mark: Mark) -> None: ...

    def set_autostart(self, guest: UUID, on: bool) -> None: ...

    def run(self, guest: UUID) -> None:
        """Resumes or boots it, unless it is running."""

    def ask_to_stop(self, guest: UUID) -> None: ...

    def power_off(self, guest: UUID) -> None: ...

    def reboot(self, guest: UUID, force: bool) -> None: ...

    def remove(self, guest: UUID) -> None:
        """Powers it off and forgets it. Its files stay."""


def explain(error: Failed | OSError) -> str:
    if isinstance(error, OSError):
        return f"Cannot use {error.filename or 'the pool'}: {(error.strerror or 'unknown error').lower()}."
    return str(error)
