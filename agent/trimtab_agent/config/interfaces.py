"""Asks the kernel for the host's network interfaces, over rtnetlink(7). No packet is sent."""

import os
import socket
import struct
from collections.abc import Iterator
from typing import Any

from trimtab_agent.config.engine.setting import Failed

RTM_GETLINK, RTM_GETADDR = 18, 22
NLMSG_ERROR, NLMSG_DONE = 2, 3
DUMP_REQUEST = 0x301
IFLA_ADDRESS, IFLA_IFNAME, IFLA_MTU = 1, 3, 4
IFA_ADDRESS, IFA_LOCAL = 1, 2
IFA_F_TEMPORARY = 0x01
RT_SCOPE_LINK = 253
_HEADER = struct.Struct("=IHHII")
_LINK = struct.Struct("=BxHiII")
_ADDRESS = struct.Struct("=BBBBI")
_ATTRIBUTE = struct.Struct("=HH")


def read_interfaces() -> dict[str, dict[str, Any]]:
    """Those with a lasting address. That leaves out loopback, and the taps and veths that come and go with guests."""
    try:
        addresses = _lasting_addresses()
        links = list(_dump(RTM_GETLINK, _LINK))
    except OSError as error:
        raise Failed(f"The kernel does not list this host's network interfaces: {error.strerror}.") from None
    interfaces = {
        attributes[IFLA_IFNAME].rstrip(b"\0").decode(errors="replace"): {
            "mac": attributes.get(IFLA_ADDRESS, b"").hex(":"),
            "mtu": struct.unpack("=I", attributes.get(IFLA_MTU, bytes(4)))[0],
            "addresses": addresses[index],
        }
        for (_, _, index, _, _), attributes in links
        if index in addresses
    }
    return dict(sorted(interfaces.items()))


def _lasting_addresses() -> dict[int, list[str]]:
    by_interface: dict[int, list[str]] = {}
    for (family, prefix, flags, scope, index), attributes in _dump(RTM_GETADDR, _ADDRESS):
        is_temporary = family == socket.AF_INET6 and flags & IFA_F_TEMPORARY
        if family in (socket.AF_INET, socket.AF_INET6) and scope < RT_SCOPE_LINK and not is_temporary:
            address = socket.inet_ntop(family, attributes.get(IFA_LOCAL) or attributes[IFA_ADDRESS])
            if not address.startswith(("127.", "fe80:")) and address != "::1":
                by_interface.setdefault(index, []).append(f"{address}/{prefix}")
    return by_interface


def _dump(request: int, layout: struct.Struct) -> Iterator[tuple[tuple[int, ...], dict[int, bytes]]]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + layout.size, request, DUMP_REQUEST, 1, 0) + bytes(layout.size))
        while True:
            for kind, body in _records(kernel.recv(1 << 16), _HEADER):
                if kind == NLMSG_DONE:
                    return
                if kind == NLMSG_ERROR:
                    number = -struct.unpack_from("=i", body)[0]
                    raise OSError(number, os.strerror(number))
                yield layout.unpack_from(body), dict(_records(body[layout.size :], _ATTRIBUTE))


def _records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Messages and attributes both start with a length and a kind, and are padded to four bytes."""
    offset = 0
    while offset + header.size <= len(data):
        length, kind, *_ = header.unpack_from(data, offset)
        yield kind, data[offset + header.size : offset + length]
        offset += (max(length, header.size) + 3) & ~3
