"""uvicorn's HTTP, made to send fewer packets, to bound a request's head, and to leave the process some files."""

import asyncio
import random
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from apps.core.asgi import CLOSED, Scope
from apps.core.limits import share_of_files
from trimtab_agent.shared import wire

_FILES = share_of_files(1.0, most=200_000)
SHEDDING = _FILES - 200, _FILES - 100  # from no connection to each
LARGEST_HEAD = 64 * 1024
IDLE_SECONDS = 75
_PIECE = LARGEST_HEAD // 4
_HEAD_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"The URL and headers are larger than the limit of %d KiB." % (LARGEST_HEAD // 1024)
)
POLL = wire.PREFIX + "poll"


def is_shed(connections: int) -> bool:
    """Short of files, the process closes some connections after the answer. Callers connect anew, so none is shut out.

    It picks them at random. Were it to close all beyond a mark, they would come back as a herd.
    """
    return connections > SHEDDING[0] and connections > random.uniform(*SHEDDING)


class JoiningTransport:
    """Holds a head back until the next write, or the loop's next turn. Two packets cost a third more than one."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._head = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self.is_closing():  # of pipelined requests, uvicorn tells only the last that its caller has gone
            return
        if not self._head and data.startswith(b"HTTP/1.1 200"):
            self._head = data
            self._loop.call_soon(self._flush)
        else:
            head, self._head = self._head, b""
            self._transport.write(head + data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._head:
            self.write(b"")


class Protocol(HttpToolsProtocol):
    _head_bytes: int | None = None  # while a head is arriving

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._closed: asyncio.Future[None] = self.loop.create_future()
        joining = JoiningTransport(cast(asyncio.Transport, transport))
        super().connection_made(cast(asyncio.Transport, joining))

    def connection_lost(self, exc: Exception | None) -> None:
        """uvicorn's timer and a cycle of references would keep each closed connection's buffers for minutes."""
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self.cycle = cast(Any, None)
        self._closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        """In pieces, since a head is measured only between them."""
        for start in range(0, len(data), _PIECE):
            if not self.transport.is_closing():
                self._take(data[start : start + _PIECE])

    def _take(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > LARGEST_HEAD and not self.transport.is_closing():
                self.transport.write(_HEAD_TOO_LARGE)
                self.transport.close()

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()
        cast(Scope, self.scope)[CLOSED] = self._closed

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()
        if is_shed(len(self.connections)) and self.cycle and self.scope["path"] != POLL:
            self.cycle.keep_alive = False
