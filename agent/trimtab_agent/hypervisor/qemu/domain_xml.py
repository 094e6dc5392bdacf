"""Writes and reads libvirt's description of a domain."""

from uuid import UUID
from xml.etree.ElementTree import Element, SubElement, register_namespace, tostring

import msgspec

from trimtab_agent.hypervisor.driver import Mark
from trimtab_agent.hypervisor.pool import GuestFiles
from trimtab_agent.shared.guests import KVM, GuestSpec
from trimtab_agent.shared.text import one_line

PREFIX, NAMESPACE = "trimtab", "urn:trimtab:guest:1"
_MARK_TAG = f"{{{NAMESPACE}}}guest"
register_namespace(PREFIX, NAMESPACE)


def domain_xml(kind: str, guest: UUID, spec: GuestSpec, files: GuestFiles, mark: Mark) -> str:
    domain = Element("domain", type=kind)
    # With the host in the name, libvirt itself refuses to redefine another agent's domain of the same UUID.
    SubElement(domain, "name").text = f"trimtab-{mark.host.lower()[:64]}-{guest}"
    SubElement(domain, "uuid").text = str(guest)
    SubElement(domain, "title").text = one_line(spec.name)
    SubElement(SubElement(domain, "metadata"), _MARK_TAG, _attributes(mark))
    SubElement(domain, "memory", unit="MiB").text = str(spec.memory_mb)
    SubElement(domain, "vcpu").text = str(spec.vcpus)
    system = SubElement(domain, "os")
    SubElement(system, "type", arch="x86_64", machine="pc").text = "hvm"
    SubElement(system, "bios", useserial="yes")  # or a boot that fails says so only on a screen that nobody sees
    SubElement(domain, "features").extend([Element("acpi"), Element("apic")])
    # QEMU's default CPU is too old for some current distributions.
    SubElement(domain, "cpu", mode="host-passthrough" if kind == KVM else "maximum")
    SubElement(domain, "clock", offset="utc")
    domain.append(_devices(spec, files))
    return tostring(domain, encoding="unicode")


def mark_xml(mark: Mark) -> str:
    """Without the namespace, which libvirt's setMetadata adds."""
    return tostring(Element("guest", _attributes(mark)), encoding="unicode")


def read_mark(domain: Element) -> Mark | None:
    element = domain.find(f"metadata/{_MARK_TAG}")
    try:
        return None if element is None else msgspec.convert(element.attrib, Mark, strict=False)
    except msgspec.ValidationError:
        return None  # edited by hand; it is safest to treat the domain as another's


def _attributes(mark: Mark) -> dict[str, str]:
    fields = msgspec.structs.asdict(mark).items()
    return {key: one_line(value) if isinstance(value, str) else str(value).lower() for key, value in fields}


def _devices(spec: GuestSpec, files: GuestFiles) -> Element:
    devices = Element("devices")
    disk = _disk(devices, "vda", "qcow2", str(files.disk))
    SubElement(disk, "boot", order="1")
    backing = SubElement(disk, "backingStore", type="file")
    SubElement(backing, "format", type=spec.image.format)
    SubElement(backing, "source", file=str(files.image.resolve()))
    SubElement(backing, "backingStore")  # the chain ends here, whatever the image says
    # Not a CD-ROM, because some cloud kernels have no driver for one.
    SubElement(_disk(devices, "vdb", "raw", str(files.seed)), "readonly")
    if spec.network or spec.bridge:
        kind = "network" if spec.network else "bridge"
        interface = SubElement(devices, "interface", type=kind)
        SubElement(interface, "source", {kind: spec.network or spec.bridge})
        SubElement(interface, "model", type="virtio")
    serial = SubElement(devices, "serial", type="file")
    SubElement(serial, "source", path=str(files.serial_log.resolve()), append="on")
    SubElement(SubElement(devices, "video"), "model", type="vga")  # some boot loaders need one
    SubElement(SubElement(devices, "rng", model="virtio"), "backend", model="random").text = "/dev/urandom"
    SubElement(devices, "controller", type="usb", model="none")
    SubElement(devices, "memballoon", model="none")
    return devices


def _disk(devices: Element, target: str, file_format: str, path: str) -> Element:
    disk = SubElement(devices, "disk", type="file", device="disk")
    SubElement(disk, "driver", name="qemu", type=file_format)
    SubElement(disk, "source", file=path)
    SubElement(disk, "target", dev=target, bus="virtio")
    return disk
