"""Opening the sockets that a program listens on."""

import contextlib
import os
import socket
from collections.abc import Iterator

from trimtab_agent.shared.addresses import join_address


class CannotListen(Exception):
    """The message names the address and the reason. The caller adds which option to change."""


def listen_tcp(host: str, port: int) -> socket.socket:
    with _explained(host, port):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)


def listen_tcp_and_udp(host: str, port: int) -> tuple[socket.socket, socket.socket]:
    """Takes the same port for both, or neither."""
    with _explained(host, port), contextlib.ExitStack() as on_failure:
        tcp = on_failure.enter_context(listen_tcp(host, port))
        udp = on_failure.enter_context(socket.socket(tcp.family, socket.SOCK_DGRAM))
        if udp.family == socket.AF_INET6:
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)  # as the TCP socket is
        udp.bind(tcp.getsockname())
        on_failure.pop_all()
        return tcp, udp


def address_of(listener: socket.socket) -> str:
    return join_address(*listener.getsockname()[:2])


@contextlib.contextmanager
def _explained(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise CannotListen(f"Cannot listen on {join_address(host, port)}: {reason}.") from None
