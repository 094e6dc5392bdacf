"""Where the web process listens, and whether it speaks TLS there."""

import contextlib
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from project import environment
from project.commands import tls
from project.data_folder import data_folder
from trimtab_agent.shared.addresses import is_loopback, is_wildcard, join_address
from trimtab_agent.system.listening import CannotListen, listen_tcp
from trimtab_agent.terminal.errors import CommandFailed


def listen(host: str, port: int) -> socket.socket:
    try:
        return listen_tcp(host, port)
    except CannotListen as error:
        raise CommandFailed(f"{error} Choose another with --bind.") from None


@contextlib.contextmanager
def claim(host: str, port: int) -> Iterator[tuple[str, int]]:
    """Gives the address and port, still closed: a proxy would send an open one requests that it cannot answer yet.

    granian binds with SO_REUSEPORT, so two servers that start together would share a port and never know it.
    """
    with listen(host, port) as probe:
        address, port = probe.getsockname()[:2]
    with socket.socket(socket.AF_UNIX) as mark:
        try:
            mark.bind(f"\0trimtab {address} {port}")  # an abstract name, which goes with the last process to hold it
        except OSError:
            taken = f"Another Trimtab is starting on {join_address(host, port)}."
            raise CommandFailed(f"{taken} Choose another port with --bind.") from None
        yield address, port


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    certificate: tls.Certificate | None

    @property
    def local_url(self) -> str:
        """As reached from this machine."""
        return self._url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host))

    def export(self) -> None:
        """Tells Django's settings, in this process and its children."""
        os.environ.setdefault(
            "TRIMTAB_PUBLIC_URL", self._url(socket.gethostname() if is_wildcard(self.host) else self.host)
        )
        if self.certificate and self.certificate.ca:
            os.environ.setdefault("TRIMTAB_TLS_CA", str(self.certificate.ca))
        if ca := environment.text("TRIMTAB_TLS_CA"):
            tls.read_certificates(Path(ca), "TRIMTAB_TLS_CA")

    def _url(self, host: str) -> str:
        return f"{'https' if self.certificate else 'http'}://{join_address(host, self.port)}"


def endpoint_for(host: str, port: int) -> Endpoint:
    mode = environment.text("TRIMTAB_TLS", "auto")
    if mode not in ("auto", "on", "off"):
        raise CommandFailed("TRIMTAB_TLS must be auto, on or off.")
    chain = environment.text("TRIMTAB_TLS_CERT")
    if mode == "off" or (mode == "auto" and not chain and is_loopback(host)):
        return Endpoint(host, port, None)
    if chain:
        return Endpoint(host, port, tls.users_own(Path(chain), Path(environment.text("TRIMTAB_TLS_KEY", chain))))
    public_name = urlsplit(environment.text("TRIMTAB_PUBLIC_URL")).hostname
    names = [socket.gethostname(), "localhost", "127.0.0.1", "::1", host, public_name]
    return Endpoint(host, port, tls.issue(data_folder() / "tls", (n for n in names if n and not is_wildcard(n))))
