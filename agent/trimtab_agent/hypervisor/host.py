"""This host's guests: which are ours, which have run, and how they are removed. Every call may block."""

import contextlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from msgspec.structs import replace

from trimtab_agent.hypervisor import firmware
from trimtab_agent.hypervisor.driver import GIB, Domain, Driver, Failed, Machine, Mark, Unavailable
from trimtab_agent.hypervisor.pool import GuestFiles, Pool
from trimtab_agent.runtime.identity import Identity
from trimtab_agent.shared import guests
from trimtab_agent.shared.text import MAX_NAME, one_line

log = logging.getLogger(__name__)
_LARGEST_AMOUNT = 2**31 - 1


@dataclass(frozen=True)
class OwnGuest:
    power: str
    mark: Mark
    has_run: bool


@dataclass(frozen=True)
class Host:
    identity: Identity  # its name and install change when the agent joins anew
    driver: Driver
    pool: Pool
    reserved_memory_mb: int

    def find(self, guest: UUID) -> OwnGuest | None:
        """Every order starts here, so none reaches a domain that is not ours."""
        domain = self.driver.find(guest)
        if domain is None:
            return None
        mark = self._our_mark(domain)
        if mark is None:
            raise Failed(f"The domain {guest} was not made by this host's agent, so it is left alone.")
        return OwnGuest(domain.power, mark, self._has_run(domain, mark))

    def remove(self, guest: UUID) -> None:
        domain = self.driver.find(guest)
        if domain and not (self._our_mark(domain) or self._is_our_canary(domain)):
            return  # its files may be in this pool all the same
        if domain:
            self.driver.remove(guest)
            for folder in (Path(file).parent for file in domain.disk_files):
                if folder.parts[-2:] == self.pool.files(guest).folder.parts[-2:]:  # --pool may have changed since
                    GuestFiles(folder).remove()
        self.pool.files(guest).remove()

    def remove_leftovers(self) -> None:
        """Canaries, and the files of builds that never got a domain. Only safe while no order is in progress."""
        domains = self.driver.domains()
        canaries = [each.id for each in domains if self._is_our_canary(each)]
        unbuilt = set(self.pool.guests()) - {each.id for each in domains}
        for guest in (*canaries, *(each for each in unbuilt if not self.pool.files(each).has_run())):
            log.info("Removing what is left of the unfinished build or canary %s.", guest)
            self.remove(guest)

    def adopt(self, recognised: Iterable[UUID]) -> None:
        """Puts this host and install in the marks of guests that the server knows as its own."""
        for guest in recognised:
            try:
                domain = self.driver.find(guest)
                if domain and (mark := self._adoptable_mark(domain)):
                    self.driver.set_mark(guest, replace(mark, host=self.identity.host, install=self.identity.install))
                    log.info("Guest %s is now marked as this host's.", guest)
            except Unavailable:
                raise
            except Failed as error:  # the next reply names it again
                log.warning("Guest %s: %s", guest, error)

    def capacity(self, machine: Machine, written_bytes: int = 0) -> guests.Capacity:
        memory_mb = max(0, machine.memory_mb - self.reserved_memory_mb)
        # Rounded as one sum, since the server adds the two up again.
        sizes = machine.disk_bytes, machine.free_bytes, machine.free_bytes + written_bytes
        disk_gb, free_gb, for_guests_gb = (min(size // GIB, _LARGEST_AMOUNT) for size in sizes)
        return guests.Capacity(machine.vcpus, memory_mb, disk_gb, free_gb, for_guests_gb - free_gb)

    def survey(self) -> guests.HypervisorReport:
        install = self.identity.install  # first: if it changes meanwhile, the server must doubt what is called ours
        domains = [each for each in self.driver.domains() if not (each.mark and each.mark.canary)]
        # What a disk holds beyond its size is not covered by its booking.
        written = sum(min(self.driver.written_bytes(each), each.disk_gb * GIB) for each in domains)
        leases = self.driver.leases([each for each in domains if each.own_mark and each.power == guests.RUNNING])
        machine, listed = self.driver.machine(), [self._describe(each, leases.get(each.id)) for each in domains]
        if len(listed) > guests.MOST_GUESTS:  # a list cut short would make the rest look lost
            raise Failed(f"libvirt has more than {guests.MOST_GUESTS} domains, which is more than can be reported.")
        return guests.HypervisorReport(
            seq=0,
            driver=machine.driver,
            capacity=self.capacity(machine, written),
            networks=tuple(map(_name, sorted(machine.networks)[:256])),
            bridges=tuple(map(_name, sorted(machine.bridges)[:256])),
            guests=tuple(sorted(listed, key=lambda guest: guest.id)),
            install=install,
        )

    def _our_mark(self, domain: Domain) -> Mark | None:
        mark = domain.own_mark
        return mark if mark and mark.install == self.identity.install and mark.names_host(self.identity.host) else None

    def _adoptable_mark(self, domain: Domain) -> Mark | None:
        """Without the name or the files, it is a neighbour's on the same libvirtd."""
        mark = domain.own_mark
        if mark is None or self._our_mark(domain):
            return None
        return mark if mark.names_host(self.identity.host) or self.pool.holds(domain.id) else None

    def _is_our_canary(self, domain: Domain) -> bool:
        """Canaries are never listed, so never adopted. One in this pool has no other agent to look after it."""
        mark = domain.own_mark
        if mark is None or not mark.canary:
            return False
        is_left_here = mark.install in ("", self.identity.install) and self.pool.holds(domain.id)
        return is_left_here or self._our_mark(domain) is not None

    def _describe(self, domain: Domain, leases: guests.Leases | None) -> guests.Guest:
        mark, adoptable = self._our_mark(domain), self._adoptable_mark(domain)
        runs_for_us = mark is not None and domain.power == guests.RUNNING
        return guests.Guest(
            id=domain.id,
            name=_name(mark.name if mark else domain.name),
            power=domain.power,
            vcpus=domain.vcpus,
            memory_mb=min(domain.memory_mb, _LARGEST_AMOUNT),
            disk_gb=min(domain.disk_gb, _LARGEST_AMOUNT),
            ours=mark is not None,
            has_run=self._has_run(domain, mark) if mark else adoptable is not None and adoptable.has_run,
            why_off=domain.why_off,
            boot_failure=firmware.boot_failure(self.pool.files(domain.id)) if runs_for_us else "",
            adoptable=adoptable is not None,
            leases=leases if mark or adoptable else None,
        )

    def _has_run(self, domain: Domain, mark: Mark) -> bool:
        if mark.has_run or mark.canary:
            return mark.has_run
        files = self.pool.files(domain.id)
        with contextlib.suppress(OSError):
            if domain.power == guests.RUNNING:  # someone resumed it by hand
                files.record_run()
            return files.has_run()
        return domain.power == guests.RUNNING


def _name(text: str) -> str:
    return one_line(text[:MAX_NAME])
