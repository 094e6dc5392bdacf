"""A value is bytes. These say when it can pass for text, on a page and in a form."""

import re

_NOT_TEXT = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_BYTES_A_LINE = 16


def as_text(value: bytes) -> str | None:
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return None
    return None if _NOT_TEXT.search(text) else text


def as_typed(value: bytes) -> str | None:
    """None unless a text box would give these very bytes back. It cannot keep line ends of two kinds."""
    text = as_text(value)
    return text.replace("\r\n", "\n") if text is not None and from_typed(text, like=value) == value else None


def from_typed(text: str, like: bytes) -> bytes:
    """Browsers send every line end as CRLF. It gets those of the value that it replaces."""
    return re.sub(r"\r\n?|\n", "\r\n" if b"\r\n" in like else "\n", text).encode()


def in_hex(value: bytes) -> str:
    starts = range(0, len(value), _BYTES_A_LINE)
    return "\n".join(f"{start:04x}  {value[start : start + _BYTES_A_LINE].hex(' ')}" for start in starts)
