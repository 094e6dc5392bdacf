"""Reads what libvirt knows of the host and of a domain."""

from uuid import UUID
from xml.etree.ElementTree import Element, fromstring

import libvirt

from trimtab_agent.hypervisor.driver import GIB, Domain, Failed
from trimtab_agent.hypervisor.qemu.domain_xml import read_mark
from trimtab_agent.shared import guests

_DISKS = "devices/disk[@device='disk']"
_WHY_OFF = {
    libvirt.VIR_DOMAIN_SHUTOFF_SHUTDOWN: guests.SHUT_DOWN,
    libvirt.VIR_DOMAIN_SHUTOFF_DESTROYED: guests.DESTROYED,
    libvirt.VIR_DOMAIN_SHUTOFF_CRASHED: guests.CRASHED,
}


def best_kind(capabilities: str) -> str:
    offered = fromstring(capabilities).findall("guest[os_type='hvm']/arch[@name='x86_64']/domain")
    for kind in (guests.KVM, guests.EMULATED):
        if any(domain.get("type") == kind for domain in offered):
            return kind
    raise Failed("libvirt offers no x86-64 guests. Install QEMU; on Debian and Ubuntu it is qemu-system-x86.")


def uses_selinux(capabilities: str) -> bool:
    return fromstring(capabilities).find("host/secmodel[model='selinux']") is not None


def has_serial_bios(domain: libvirt.virDomain) -> bool:
    return fromstring(domain.XMLDesc()).find("os/bios[@useserial='yes']") is not None


def read_domain(domain: libvirt.virDomain, state: int, reason: int) -> Domain:
    power, why_off = _power(state, reason)
    description = fromstring(domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE))
    mark = read_mark(description)  # it is kept up to date only in the stored description
    if power != guests.OFF:
        description = fromstring(domain.XMLDesc())
    vcpus = description.find("vcpu")
    source, mac = (description.find(f"devices/interface[1]/{part}") for part in ("source", "mac"))
    return Domain(
        id=UUID(domain.UUIDString()),
        name=domain.name(),
        power=power,
        vcpus=1 if vcpus is None else int(vcpus.get("current") or vcpus.text or 1),
        memory_mb=-(-int(description.findtext("memory", "0")) // 1024),
        disk_gb=mark.disk_gb if mark else _disk_gb(domain, description),
        why_off=why_off,
        mark=mark,
        disk_files=tuple(each.attrib["file"] for each in description.findall(f"{_DISKS}/source[@file]")),
        network="" if source is None else source.get("network", ""),
        mac="" if mac is None else mac.get("address", ""),
    )


def _power(state: int, reason: int) -> tuple[str, str]:
    if state == libvirt.VIR_DOMAIN_SHUTOFF:
        return guests.OFF, _WHY_OFF.get(reason, "")
    if state == libvirt.VIR_DOMAIN_CRASHED:
        return guests.OFF, guests.CRASHED
    if (state, reason) == (libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_STARTING_UP):
        return guests.OFF, ""  # QEMU may yet fail to start, so this is no finished build
    if state in (libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PMSUSPENDED):
        return guests.PAUSED, ""
    return guests.RUNNING, ""


def _disk_gb(domain: libvirt.virDomain, description: Element) -> int:
    disks = {target.get("dev") for target in description.findall(f"{_DISKS}/target")}
    # Without NOWAIT, one guest that is stuck would hold up the look at all the others.
    answers = domain.connect().domainListGetStats(
        [domain], libvirt.VIR_DOMAIN_STATS_BLOCK, libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT
    )
    size = sum(
        stats.get(f"block.{number}.capacity", 0)
        for _, stats in answers
        for number in range(stats.get("block.count", 0))
        if stats.get(f"block.{number}.name") in disks
    )
    return -(-size // GIB)
