"""Checks public keys now, because a guest that cannot be logged in to says nothing about why."""

from django.core.exceptions import ValidationError

from trimtab_agent.shared.ssh_keys import is_private_key, parse_public_key
from trimtab_agent.shared.text import is_one_line

MOST_KEYS = 32
LONGEST_KEY = 4096


def validate_ssh_keys(keys: object) -> None:
    if not isinstance(keys, list) or len(keys) > MOST_KEYS or not all(isinstance(key, str) for key in keys):
        raise ValidationError(f"This must be a list of at most {MOST_KEYS} public keys.")
    for number, key in enumerate(keys, 1):
        # Never quoted: it may be a private key, pasted by mistake.
        if is_private_key(key):
            raise ValidationError(f"Key {number} is a private key. Give the .pub file's line instead.")
        if len(key) > LONGEST_KEY or not is_one_line(key) or not _is_bare_public_key(key):
            raise ValidationError(f'Key {number} is not a whole public key, such as "ssh-ed25519 AAAA... comment".')


def _is_bare_public_key(line: str) -> bool:
    key = parse_public_key(line)
    return key is not None and not key.options
