"""Secrets and signatures of webhooks, by version 1.0.0 of the Standard Webhooks specification."""

import base64
import hmac
import secrets

_PREFIX = "whsec_"
_KEY_BYTES = range(24, 65)
SECRET_RULE = f"{_PREFIX} and then 24 to 64 random bytes in base64"


def new_secret() -> str:
    return _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def is_secret(text: str) -> bool:
    try:
        return text.startswith(_PREFIX) and len(_key(text)) in _KEY_BYTES
    except ValueError:
        return False


def signed_headers(secret: str, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    signature = hmac.digest(_key(secret), f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def _key(secret: str) -> bytes:
    return base64.b64decode(secret.removeprefix(_PREFIX), validate=True)
