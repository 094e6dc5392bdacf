"""Keeps a running web process on a current certificate."""

import logging
import ssl
import time

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes

from apps.agents import certificates, pinning
from apps.agents.models import EndingCertificate
from apps.core.live import write_database
from project.commands import tls
from project.commands.endpoint import Endpoint, endpoint_for
from project.commands.errors import CommandFailed
from project.gateway.chores import Chore

log = logging.getLogger(__name__)
_REISSUE_AFTER = tls.SERVER_LIFE - 2 * certificates.NOTICE
_RENEW = "Renew the files that TRIMTAB_TLS_CERT and TRIMTAB_TLS_KEY name. The server takes them up within seconds."
_RESTART = "Check the date on the server, then restart the web process, which issues a new one."
_NEW_CA = (
    "Agents pin it. Put its successor in place and restart the web processes, "
    "then start each agent once with a new --join secret."
)


class Renewal:
    def __init__(self, endpoint: Endpoint, context: ssl.SSLContext | None) -> None:
        self._endpoint, self._context = endpoint, context
        self._pinned = pinning.certificate()
        self._chain = _chain_of(endpoint.certificate) if endpoint.certificate else []
        self._issued = time.monotonic()  # each start issues Trimtab's own anew
        self._remedy = _RESTART if endpoint.certificate and endpoint.certificate.is_own else _RENEW
        self._refusal = ""
        self.chore = Chore("look at the certificates", lambda: write_database(self.look), certificates.LOOK_SECONDS)

    def look(self) -> None:
        before = self._chain
        if self._endpoint.certificate and self._context:
            self._refuse(self._renew(self._endpoint.certificate, self._context))
        remedies = dict.fromkeys(self._chain, self._refusal or self._remedy)
        remedies |= {self._pinned: _NEW_CA} if self._pinned else {}
        in_use = [_described(certificate, remedy) for certificate, remedy in remedies.items()]
        certificates.note_in_use(in_use, replaced=[_fingerprint(each) for each in before if each not in remedies])

    def _renew(self, files: tls.Certificate, context: ssl.SSLContext) -> str:
        """Returns why the files cannot be taken up, if they have changed and cannot."""
        try:
            # By the date, a leap ahead would bring one that agents take for not yet valid, even once it is undone.
            if files.is_own and time.monotonic() - self._issued > _REISSUE_AFTER.total_seconds():
                endpoint_for(self._endpoint.host, self._endpoint.port)  # which issues a new one
                self._issued = time.monotonic()
            if (chain := _chain_of(files)) == self._chain:
                return ""
            tls.users_own(files.chain, files.key)  # a bad pair would spoil the context that is in use
        except CommandFailed as error:
            return str(error)
        if self._pinned and not _leads_to(chain[-1], self._pinned):
            return f"{files.chain} now has a certificate from another CA, which agents would refuse. {_NEW_CA}"
        context.load_cert_chain(files.chain, files.key)
        self._chain = chain
        log.info("Took up the certificate in %s, which ends on %s.", files.chain, chain[0].not_valid_after_utc.date())
        return ""

    def _refuse(self, why: str) -> None:
        if why and why != self._refusal:
            log.error("Keeping the certificate in use. %s", why)
        self._refusal = why


def _chain_of(files: tls.Certificate) -> list[x509.Certificate]:
    return tls.read_certificates(files.chain, "TRIMTAB_TLS_CERT")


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
