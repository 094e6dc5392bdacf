"""Checks public keys now, because a guest that cannot be logged in to says nothing about why."""

from django.core.exceptions import ValidationError

from trimtab_agent.shared.ssh_keys import is_private_key, parse_public_key, why_not_a_key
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
        if len(key) > LONGEST_KEY or not is_one_line(key.replace("\t", " ")) or not (parsed := parse_public_key(key)):
            raise ValidationError(f"Key {number} {why_not_a_key(key)}.")
        if parsed.options:
            raise ValidationError(f'Key {number} has text before its type. Start it at "{parsed.key_type[:64]}".')
