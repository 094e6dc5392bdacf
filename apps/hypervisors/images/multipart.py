"""Reads multipart/form-data as it arrives.

Django's parser takes a body that broke off for a whole one, and shows no field until the last byte is in.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from django.utils.http import parse_header_parameters

from apps.core.errors import Refusal

READ_BYTES = 256 * 1024
MOST_HEADER_BYTES = 4096


@dataclass(frozen=True)
class Part:
    name: str
    is_file: bool
    chunks: Iterator[bytes]  # to be read to the end before the next part is asked for


class _Body:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._buffer = b"\r\n"  # so the first boundary looks like the others

    def until(self, marker: bytes) -> Iterator[bytes]:
        while (found := self._buffer.find(marker)) < 0:
            passed, self._buffer = self._buffer[: -len(marker)], self._buffer[-len(marker) :]
            yield passed
            self._fill()
        passed, self._buffer = self._buffer[:found], self._buffer[found + len(marker) :]
        yield passed

    def goes_on_with(self, text: bytes) -> bool:
        while len(self._buffer) < len(text):
            self._fill()
        return self._buffer.startswith(text)

    def _fill(self) -> None:
        if not (more := self._read(READ_BYTES)):
            raise Refusal("The upload stalled or broke off before its closing boundary. Nothing was kept.")
        self._buffer += more


def parts(read: Callable[[int], bytes], content_type: str) -> Iterator[Part]:
    kind, options = _parameters(content_type)
    if kind != "multipart/form-data" or not options.get("boundary"):
        raise Refusal("Send multipart/form-data with a boundary, as curl's -F does.")
    body, boundary = _Body(read), b"\r\n--" + options["boundary"].encode()
    joined(body.until(boundary), MOST_HEADER_BYTES, "What comes before the first boundary")
    while not body.goes_on_with(b"--"):
        headers = joined(body.until(b"\r\n\r\n"), MOST_HEADER_BYTES, "The header of a part")
        disposition = _disposition(headers.decode(errors="replace"))
        yield Part(disposition["name"], "filename" in disposition, body.until(boundary))


def joined(chunks: Iterator[bytes], limit: int, what: str) -> bytes:
    whole = b""
    for chunk in chunks:
        whole += chunk
        if len(whole) > limit:
            raise Refusal(f"{what} is longer than {limit} bytes.")
    return whole


def _disposition(headers: str) -> dict[str, str]:
    for line in headers.split("\r\n"):
        name, _, value = line.partition(":")
        if name.lower() == "content-disposition" and "name" in (options := _parameters(value)[1]):
            return options
    raise Refusal("A part of the body has no Content-Disposition with a name.")


def _parameters(header: str) -> tuple[str, dict[str, str]]:
    try:
        return parse_header_parameters(header)
    except (LookupError, ValueError):
        raise Refusal("A header of the upload has a parameter that cannot be decoded.") from None
