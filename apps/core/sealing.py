"""Encrypts secrets that must be used again, so that a copy of the database alone does not give them away."""

import base64
import functools
import os

from cryptography.exceptions import InvalidTag
from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from django.conf import settings

_NONCE_BYTES = 12


class BrokenSeal(Exception):
    """It was sealed under another secret key or for another purpose, or it is damaged."""


def seal(secret: str, purpose: str) -> str:
    return _cipher(purpose).encrypt(secret.encode()).decode()


def unseal(sealed: str, purpose: str) -> str:
    try:
        return _cipher(purpose).decrypt(sealed.encode()).decode()
    except InvalidToken:
        raise BrokenSeal from None


def _cipher(purpose: str) -> Fernet:
    key = HKDF(SHA256(), length=32, salt=None, info=purpose.encode()).derive(settings.SECRET_KEY.encode())
    return Fernet(base64.urlsafe_b64encode(key))


def encrypt(clear: bytes, key: str | None = None) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + _aes(key or settings.SECRET_KEY).encrypt(nonce, clear, None)


def decrypt(sealed: bytes) -> bytes:
    try:
        return _aes(settings.SECRET_KEY).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):
        raise BrokenSeal("A stored value is damaged, or was encrypted under another secret key.") from None


@functools.cache
def _aes(key: str) -> AESGCM:
    return AESGCM(HKDF(SHA256(), length=32, salt=None, info=b"sealed fields").derive(key.encode()))
