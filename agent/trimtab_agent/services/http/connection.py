"""Terraform's Consul provider sends Content-Type twice, which aiohttp refuses and has no setting to allow."""

import asyncio
import re

from aiohttp import web

_HEAD_END = b"\r\n\r\n"
_ABOUT_THE_BODY = re.compile(rb"\r\n(content-type|content-length|transfer-encoding|upgrade):([^\r]*)", re.IGNORECASE)
_LENGTH = re.compile(rb" ?[0-9]{1,18}")


class OneContentType:
    """Drops repeats of that header from one connection's requests.

    A body must never be taken for a head. So after a request whose end is not plain to see, it changes nothing more.
    """

    def __init__(self) -> None:
        self._next_head: int | None = 0  # counted from the start of the next piece

    def mended(self, piece: bytes) -> bytes:
        kept, kept_from = [], 0
        while self._next_head is not None and self._next_head < len(piece):
            end = piece.find(_HEAD_END, self._next_head)
            if end < 0:
                self._next_head = None
                break
            headers = list(_ABOUT_THE_BODY.finditer(piece, self._next_head, end))
            for repeat in [each for each in headers if each[1].lower() == b"content-type"][1:]:
                kept.append(piece[kept_from : repeat.start()])
                kept_from = repeat.end()
            length = _body_length(headers)
            self._next_head = None if length is None else end + len(_HEAD_END) + length
        if self._next_head is not None:
            self._next_head -= len(piece)
        return b"".join([*kept, piece[kept_from:]])


def _body_length(headers: list[re.Match[bytes]]) -> int | None:
    match [(each[1].lower(), each[2]) for each in headers if each[1].lower() != b"content-type"]:
        case []:
            return 0
        case [(b"content-length", length)] if _LENGTH.fullmatch(length):
            return int(length)
    return None


class Connection(web.RequestHandler):
    def __init__(self, server: web.Server) -> None:
        # No access log: a token can be part of the URL.
        super().__init__(server, loop=asyncio.get_running_loop(), access_log=None)  # type: ignore[arg-type]
        self._heads = OneContentType()

    def data_received(self, data: bytes) -> None:
        super().data_received(self._heads.mended(data))
