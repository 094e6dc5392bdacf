"""Taking the DNS port. Nothing here loads dnspython, so an agent without DNS does not pay for it."""

import logging
import socket
from dataclasses import dataclass

from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.system.listening import CannotListen, listen_tcp_and_udp

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DnsPort:
    sockets: tuple[socket.socket, socket.socket] | None = None  # TCP and UDP
    problem: str = ""


def take_port(address: tuple[str, int] | None, *, required: bool) -> DnsPort:
    try:
        return DnsPort(listen_tcp_and_udp(*address) if address else None)
    except CannotListen as error:
        problem = f"{error} Choose another with --dns, or --dns off."
    if required:
        raise CannotRun(problem)
    log.warning("Going on without DNS. %s", problem)  # it may well be Consul that has the usual port
    return DnsPort(problem=problem)
