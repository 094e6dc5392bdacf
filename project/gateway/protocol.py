"""uvicorn's HTTP, made fit for a fleet: fewer packets, a bounded head, files to spare, and repeats answered at once."""

import asyncio
import random
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from apps.core.asgi import AS_SENT, CLOSED, Scope
from apps.core.limits import share_of_files
from apps.monitoring import tracing
from project.gateway.repeats import LARGEST_REPEAT, Repeats
from trimtab_agent.shared import wire

SHEDDING = share_of_files(0.98, most=200_000), share_of_files(1.0, most=204_000)  # from no connection to each
LARGEST_HEAD = 64 * 1024
_PIECE = LARGEST_HEAD // 4
_HEAD_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"The URL and headers are larger than the limit of %d KiB." % (LARGEST_HEAD // 1024)
)
_REPEATED = b"HTTP/1.1 200 OK\r\n%scontent-type: application/json\r\ncontent-length: %d\r\nx-request-id: %s\r\n\r\n%s"
_POLL, _HEARTBEAT = wire.PREFIX + "poll", wire.PREFIX + "heartbeat"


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
        if self._head and not self.is_closing():
            self.write(b"")


class Protocol(HttpToolsProtocol):
    def __init__(self, repeats: Repeats, **options: Any) -> None:
        super().__init__(**options)
        self._repeats = repeats
        self._closed: asyncio.Future[None] = self.loop.create_future()
        self._head_bytes: int | None = None  # while a head is arriving
        self._begun = self._ended = 0  # requests, as the parser has met them

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._direct = cast(asyncio.Transport, transport)
        super().connection_made(cast(asyncio.Transport, JoiningTransport(self._direct)))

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
        begun = self._begun
        may_repeat = begun == self._ended and len(data) <= LARGEST_REPEAT
        if may_repeat and self._is_free() and (body := self._repeats.answer(data)):
            self._send_repeated(body)
            return
        super().data_received(data)
        if may_repeat and self._begun == self._ended == begun + 1 and self._is_plain_heartbeat():
            cast(Scope, self.scope)[AS_SENT] = data
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > LARGEST_HEAD and not self.transport.is_closing():
                self.transport.write(_HEAD_TOO_LARGE)
                self.transport.close()

    def on_message_begin(self) -> None:
        self._begun += 1
        self._head_bytes = 0
        super().on_message_begin()
        cast(Scope, self.scope)[CLOSED] = self._closed

    def on_message_complete(self) -> None:
        self._ended += 1
        super().on_message_complete()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()
        if self._is_shed() and self.cycle and self.scope["path"] != _POLL:
            self.cycle.keep_alive = False

    def _is_shed(self) -> bool:
        """Short of files, it closes some connections after the answer. Callers connect anew, which shuts none out.

        It picks them at random. Were it to close all beyond a mark, they would come back as a herd.
        """
        return len(self.connections) > random.uniform(*SHEDDING)

    def _is_free(self) -> bool:
        """Answers go in the order of their requests, and only as fast as the caller takes them."""
        return (self.cycle is None or self.cycle.response_complete) and not self.flow.write_paused

    def _is_plain_heartbeat(self) -> bool:
        is_plain = self.cycle.keep_alive and not self.expect_100_continue
        return is_plain and self.scope["path"] == _HEARTBEAT and not tracing.is_followed(cast(Scope, self.scope))

    def _send_repeated(self, body: bytes) -> None:
        is_shed = self._is_shed()
        headers = [*self.server_state.default_headers, *([(b"connection", b"close")] if is_shed else ())]
        lines = b"".join([b"%s: %s\r\n" % header for header in headers])
        self._direct.write(_REPEATED % (lines, len(body), tracing.new_id(), body))
        if is_shed:
            self._direct.close()
        self.on_response_complete()
