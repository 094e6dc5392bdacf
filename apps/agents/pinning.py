"""The certificate that agents pin."""

import functools

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from django.conf import settings

from trimtab_agent.shared.credentials import ca_fingerprint


@functools.cache
def certificate() -> x509.Certificate | None:
    return x509.load_pem_x509_certificates(settings.TLS_CA.read_bytes())[-1] if settings.TLS_CA else None


def ca_pem() -> bytes:
    """Empty when there is nothing to pin: plain HTTP, or a certificate that the system trusts."""
    pinned = certificate()
    return pinned.public_bytes(Encoding.PEM) if pinned else b""


def fingerprint() -> str:
    pinned = certificate()
    return ca_fingerprint(pinned.public_bytes(Encoding.DER)) if pinned else ""
