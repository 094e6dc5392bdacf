"""Keeps a running server on a current certificate.

granian reads the certificate whenever it starts a web process. So it is given a copy that has been checked, and is
asked to replace the processes when that changes.
"""

import contextlib
import fcntl
import logging
import socket
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from django.utils import timezone

from apps.agents import certificates, pinning
from apps.agents.models import EndingCertificate
from apps.core.live import write_database
from project.commands import tls
from project.commands.endpoint import Endpoint, endpoint_for
from project.data_folder import data_folder, write_private
from project.gateway.chores import Chore
from trimtab_agent.terminal.errors import CommandFailed

log = logging.getLogger(__name__)
_RENEW = "Renew the files that TRIMTAB_TLS_CERT and TRIMTAB_TLS_KEY name. The server takes them up within seconds."
_RESTART = "Check the date on the server, then restart the web process, which issues a new one."
_NEW_CA = (
    "Agents pin it. Put its successor in place and restart the web processes, "
    "then start each agent once with a new --join secret."
)


class Renewal:
    """Made before the fork. Each web process looks, and the first to see a change acts for all."""

    def __init__(self, endpoint: Endpoint, replace_processes: Callable[[], None]) -> None:
        self._endpoint, self._replace_processes = endpoint, replace_processes
        self._copy = data_folder() / "serving" / f"{socket.gethostname()}-{endpoint.host}-{endpoint.port}.pem"
        self._pinned = pinning.certificate()
        self._chain: list[x509.Certificate] = []
        self._started_at, self._started = timezone.now(), time.monotonic()
        self._remedy = _RESTART if endpoint.certificate and endpoint.certificate.is_own else _RENEW
        self._refusal = ""
        self.chore = Chore("look at the certificates", lambda: write_database(self.look), certificates.LOOK_SECONDS)

    @contextlib.contextmanager
    def serving(self) -> Iterator[Path | None]:
        """Gives the copy, unless the server speaks plain HTTP."""
        if self._endpoint.certificate is None:
            yield None
            return
        try:
            write_private(self._copy, self._endpoint.certificate.read())
        except OSError as error:
            raise CommandFailed(f"Cannot write {self._copy}: {error.strerror}.") from None
        try:
            yield self._copy
        finally:
            self._copy.unlink(missing_ok=True)

    def look(self) -> None:
        before = self._chain
        if self._endpoint.certificate:
            with (self._copy.parent / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self._chain = _chain_in(self._copy.read_text())
                before = [*before, *self._chain]
                self._refuse(self._renew(self._endpoint.certificate))
        remedies = dict.fromkeys(self._chain, self._refusal or self._remedy)
        remedies |= {self._pinned: _NEW_CA} if self._pinned else {}
        in_use = [_described(certificate, remedy) for certificate, remedy in remedies.items()]
        certificates.note_in_use(in_use, replaced=[_fingerprint(each) for each in before if each not in remedies])

    def _renew(self, files: tls.Certificate) -> str:
        """Returns why the files cannot be taken up, if they have changed and cannot."""
        try:
            if files.is_own:
                if not self._is_reissue_due():
                    return ""
                endpoint_for(self._endpoint.host, self._endpoint.port)  # which issues a new one
            if tls.read_certificates(files.chain, "TRIMTAB_TLS_CERT") == self._chain:
                return ""
            chain = _chain_in(pem := files.read())
        except CommandFailed as error:
            return str(error)
        if self._pinned and not _leads_to(chain[-1], self._pinned):
            return f"{files.chain} now has a certificate from another CA, which agents would refuse. {_NEW_CA}"
        write_private(self._copy, pem)
        self._replace_processes()
        self._chain = chain
        log.info("Took up the certificate in %s, which ends on %s.", files.chain, chain[0].not_valid_after_utc.date())
        return ""

    def _is_reissue_due(self) -> bool:
        """By the date alone, a leap ahead would bring one that agents take for not yet valid, even once undone."""
        now = min(timezone.now(), self._started_at + timedelta(seconds=time.monotonic() - self._started))
        return self._chain[0].not_valid_after_utc - now < 2 * certificates.NOTICE

    def _refuse(self, why: str) -> None:
        if why and why != self._refusal:
            log.error("Keeping the certificate in use. %s", why)
        self._refusal = why


def _chain_in(pem: str) -> list[x509.Certificate]:
    return x509.load_pem_x509_certificates(pem.encode())


def _leads_to(last: x509.Certificate, pinned: x509.Certificate) -> bool:
    try:
        last.verify_directly_issued_by(pinned)
    except (InvalidSignature, TypeError, ValueError):
        return last == pinned
    return True


def _fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def _described(certificate: x509.Certificate, remedy: str) -> EndingCertificate:
    name = certificate.subject.rfc4514_string() or f"with the serial number {certificate.serial_number:x}"
    return EndingCertificate(
        fingerprint=_fingerprint(certificate), name=name, ends_at=certificate.not_valid_after_utc, remedy=remedy
    )
