"""Rules for values that several apps store."""

import contextlib
import re
import ssl
from collections.abc import Iterator

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator

from trimtab_agent.shared.text import HOST_NAME, HOST_NAME_RULE, is_one_line, quoted

validate_name = RegexValidator(rf"\A{HOST_NAME}\Z", f"A name is {HOST_NAME_RULE}.")
_LABEL_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,62}")
MAX_LABELS = 64


@contextlib.contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ValidationError({field: error.messages}) from None


def validate_one_line(text: str) -> None:
    if not is_one_line(text):
        raise ValidationError("This must be one line, with no control characters.")


def validate_host_pattern(pattern: str) -> None:
    """Refuses one that no host's name could match, since nothing else would say so."""
    if re.search(r"[,;|{}\s]", pattern):
        raise ValidationError(f"{quoted(pattern)} is a list, and this takes one name or pattern. Save one for each.")
    if odd := re.search(r"[^A-Za-z0-9._*?!\[\]-]", pattern):
        raise ValidationError(f"No host's name has {odd[0]!a} in it. A pattern may use *, ? and [0-9].")


def validate_names(names: object) -> None:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValidationError("This must be a list of names.")
    for name in names:
        validate_name(name)


def validate_labels(labels: object) -> None:
    if not isinstance(labels, dict) or len(labels) > MAX_LABELS:
        raise ValidationError(f"Labels are an object with at most {MAX_LABELS} keys.")
    for key, value in labels.items():
        if not _LABEL_KEY.fullmatch(key):
            raise ValidationError(f"The key {quoted(key)} must be up to 63 letters, digits and . _ / - signs.")
        if not isinstance(value, str) or len(value) > 255 or not is_one_line(value):
            raise ValidationError(f"The value of {quoted(key)} must be one line of text, up to 255 characters.")


def validate_certificates(pem: str) -> None:
    if "PRIVATE KEY" in pem:
        raise ValidationError("This holds a private key. Give only the CA's certificate.")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, TypeError, ValueError):
        raise ValidationError("This must be one or more certificates in PEM form.") from None
