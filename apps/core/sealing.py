"""Encrypts what must be used again, so that a copy of the database alone does not give it away."""

import functools
import os
import threading

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from django.conf import settings
from django.db import OperationalError

_NONCE_BYTES = 12
key_refused = threading.Event()  # this process can then neither read nor write


class BrokenSeal(OperationalError):
    """The key does not open the database, or one value in it. Callers treat it as they do a lost database."""


def encrypt(clear: bytes, key: str | None = None) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + _cipher(key or settings.SECRET_KEY).encrypt(nonce, clear, None)


def decrypt(sealed: bytes) -> bytes:
    try:
        return _cipher(settings.SECRET_KEY).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):
        raise BrokenSeal("A stored value is damaged, or was encrypted under another secret key.") from None


@functools.cache
def fingerprint(key: str) -> str:
    """The database keeps it, to tell its key from any other."""
    return derive(key, "fingerprint").hex()


def require_key(stored_fingerprint: str) -> None:
    if stored_fingerprint and stored_fingerprint != fingerprint(settings.SECRET_KEY):
        key_refused.set()
        raise BrokenSeal("The database is encrypted under another secret key than this process has.")


def derive(key: str, purpose: str) -> bytes:
    return HKDF(SHA256(), length=32, salt=None, info=purpose.encode()).derive(key.encode())


@functools.cache
def _cipher(key: str) -> AESGCM:
    return AESGCM(derive(key, "sealed fields"))
