"""What the server orders of a hypervisor, and what a hypervisor reports. See docs/agent-protocol.md."""

from collections.abc import Iterable
from ipaddress import ip_address
from typing import Annotated
from uuid import UUID

import msgspec

from trimtab_agent.shared.services import Name, Text

MOST_GUESTS = 4096
MOST_ADDRESSES = 8  # of one guest
CONSOLE_BYTES = 64 * 1024  # the end of a serial log that is sent and kept
Amount = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]

# Wishes. They are plain words so that an older agent can answer one it does not know with an error.
BUILD = "build"  # make it, and start it paused; it must not run a single instruction
CANARY = "canary"  # build it, run it until its serial log shows the marker, and remove it
START = "start"  # resume or boot it, now and after every reboot of the host
STOP = "stop"
REBOOT = "reboot"
DISCARD = "discard"  # remove it and its disks, unless it has ever run
DELETE = "delete"  # remove it and its disks

# A guest's power.
RUNNING, PAUSED, OFF = "running", "paused", "off"
# Why it is off. Other words, or none, may come too.
SHUT_DOWN, CRASHED, DESTROYED = "shutdown", "crashed", "destroyed"
# Where the boot of a running guest has ended for good. Other words may come too.
NO_BOOT_DEVICE, BOOT_LOADER, KERNEL_PANIC = "no-boot-device", "boot-loader", "kernel-panic"

# Drivers.
KVM, EMULATED, SIMULATED = "kvm", "qemu", "simulated"


class _Part(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class BaseImage(_Part, frozen=True):
    sha256: str
    format: str  # raw or qcow2
    size: int  # of the file, in bytes


class GuestSpec(_Part, frozen=True):
    name: str  # the instance's, which is not unique in the fleet
    instance_id: str
    image: BaseImage
    vcpus: int
    memory_mb: int
    disk_gb: int
    network: str = ""  # a libvirt network; with neither this nor a bridge, the guest has no interface
    bridge: str = ""
    ssh_keys: tuple[str, ...] = ()
    user_data: str = ""


class GuestOrder(_Part, frozen=True):
    """It is sent until a result confirms it. A guest has one at a time, and a later step replaces it."""

    guest: UUID
    step: int
    wish: str
    spec: GuestSpec | None = None  # to build
    force: bool = False  # to stop or reboot without asking the guest's system
    seconds: float = 0  # for a canary: how long the server waits for its result


class Result(_Part, frozen=True):
    guest: UUID
    step: Count
    error: Text = ""  # a build or canary that failed has left nothing behind
    no_room: bool = False  # a build was turned down for capacity


class Leases(_Part, frozen=True):
    """What libvirt's DHCP server has given to a running guest."""

    addresses: Annotated[tuple[Name, ...], msgspec.Meta(max_length=MOST_ADDRESSES)] = ()
    host_only: bool = False  # its network is isolated or behind NAT, so elsewhere these may be another guest's
    problem: Text = ""  # why there is no telling


def usable_addresses(claimed: Iterable[str]) -> tuple[str, ...]:
    """Those that could lead to a guest, in their usual spelling, IPv4 first."""
    usable = []
    for text in claimed:
        try:
            ip = ip_address(text)
        except ValueError:
            continue
        is_special = ip.is_unspecified or ip.is_loopback or ip.is_link_local or ip.is_multicast or ip.is_reserved
        # After a % may come any text, and ::ffff:a.b.c.d is an IPv4 address in disguise.
        if not (is_special or "%" in text or getattr(ip, "ipv4_mapped", None)):
            usable.append(ip)
    return tuple(map(str, sorted(dict.fromkeys(usable), key=lambda ip: ip.version)))[:MOST_ADDRESSES]


class Guest(_Part, frozen=True):
    id: UUID
    name: Name
    power: Name
    vcpus: Amount
    memory_mb: Amount
    disk_gb: Amount
    ours: bool = False  # this host's agent made it
    has_run: bool = False
    why_off: Name = ""
    boot_failure: Name = ""
    adoptable: bool = False  # not ours by its mark, but Trimtab made it under this host's name or in its pool
    leases: Leases | None = None  # of one that Trimtab made, while it runs; release 1 sends none


class Capacity(_Part, frozen=True):
    vcpus: Amount = 0
    memory_mb: Amount = 0  # less what the host keeps for itself
    disk_gb: Amount = 0  # the size of the pool's file system
    disk_free_gb: Amount = 0
    disk_written_gb: Amount = 0  # of what is not free there, the part that the listed guests' own disks hold


class HypervisorReport(_Part, frozen=True):
    """Always whole. `guests` is listed after every one of `results` came about, so it reflects them."""

    seq: Count  # rises within one run of the agent
    driver: Name
    problem: Text = ""  # why libvirt cannot be read; then only `results` mean anything
    pool: Text = ""
    capacity: Capacity = Capacity()
    networks: Annotated[tuple[Name, ...], msgspec.Meta(max_length=256)] = ()  # active ones
    bridges: Annotated[tuple[Name, ...], msgspec.Meta(max_length=256)] = ()
    guests: Annotated[tuple[Guest, ...], msgspec.Meta(max_length=MOST_GUESTS)] = ()  # no canary in flight
    results: Annotated[tuple[Result, ...], msgspec.Meta(max_length=MOST_GUESTS)] = ()
    install: Name = ""  # the one by which `ours` was judged


class HypervisorReply(_Part, frozen=True):
    refusal: str = ""  # why this host is given no guests
    install: Name = ""  # for guests' marks
    adopt: tuple[UUID, ...] = ()  # listed guests that the server knows as this host's, whatever their marks say


class ConsoleLog(_Part, frozen=True):
    guest: UUID
    text: Annotated[str, msgspec.Meta(max_length=CONSOLE_BYTES)]
