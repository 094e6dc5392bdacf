"""A short way in for agents' plain messages, which are nearly all of a large fleet's requests.

It takes a request only if that arrives whole and has none but the usual headers. At any other, it hands the connection
to uvicorn for good. The handlers are the same either way.
"""

import asyncio
import ipaddress
import logging
import re
from collections.abc import Awaitable, Callable, Container
from http import HTTPStatus
from typing import Any, cast

from uvicorn.server import ServerState

from apps.core.asgi import JSON, Reply, Request
from apps.monitoring import log_context, tracing
from project.gateway.protocol import IDLE_SECONDS, POLL, is_shed
from project.gateway.repeats import Repeats
from trimtab_agent.shared import wire

log = logging.getLogger(__name__)
LARGEST_REQUEST = 16 * 1024
_HEAD = re.compile(rb"POST (%s[a-z]+) HTTP/1\.1\r\n((?:[\w-]+: [!-~][ -~]*(?<! )\r\n)+)\r\n" % wire.PREFIX.encode())
_USUAL_HEADERS = {
    *("accept", "accept-encoding", "authorization", "content-length", "content-type", "host", "user-agent"),
    *("x-forwarded-for", "x-forwarded-proto", wire.SESSION_HEADER.lower()),
}
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n" for status in HTTPStatus}


class WholeRequest(Request):
    def __init__(
        self, path: str, headers: dict[str, str], body: bytes, client: str, closed: asyncio.Future[None]
    ) -> None:
        self.method, self.path, self.raw_query, self.headers, self.client = "POST", path, "", headers, client
        self._body, self._closed, self._hung_up = body, closed, None

    async def body(self, limit: int) -> bytes:
        """No message's limit is below LARGEST_REQUEST."""
        return self._body


class ExpressProtocol(asyncio.Protocol):
    def __init__(
        self,
        answer: Callable[[Request], Awaitable[Any]],
        repeats: Repeats,
        server: ServerState,
        proxies: Container[str],
        make_usual: Callable[[], asyncio.Protocol],
    ) -> None:
        self._answer, self._repeats, self._proxies, self._make_usual = answer, repeats, proxies, make_usual
        self._server: Any = server  # it counts connections and tasks, and waits for them when it stops
        self._usual: asyncio.Protocol | None = None
        self._loop = asyncio.get_running_loop()
        self._closed: asyncio.Future[None] = self._loop.create_future()
        self._is_answering = self._is_stopping = self._is_write_paused = False
        self._held = b""  # what came before its turn
        self._answered_at = self._loop.time()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._client = (transport.get_extra_info("peername") or [""])[0]
        self._server.connections.add(self)
        self._idle_timer = self._loop.call_later(IDLE_SECONDS, self._close_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        self._leave()
        self._closed.set_result(None)
        if self._usual:
            self._usual.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._usual:
            self._usual.data_received(data)
        elif self._is_answering:
            self._held += data
            self._transport.pause_reading()
        elif self._is_write_paused or len(data) > LARGEST_REQUEST or not self._take(data):
            self._hand_over().data_received(data)

    def pause_writing(self) -> None:
        self._is_write_paused = True
        if self._usual:
            self._usual.pause_writing()

    def resume_writing(self) -> None:
        self._is_write_paused = False
        if self._usual:
            self._usual.resume_writing()

    def shutdown(self) -> None:
        """uvicorn calls it when it stops."""
        self._is_stopping = True
        if not self._is_answering:
            self._transport.close()

    def _take(self, data: bytes) -> bool:
        if body := self._repeats.answer(data):
            self._send(Reply(200, body, JSON), tracing.new_id(), may_shed=True)
        elif request := self._read(data):
            self._is_answering = True
            task = self._loop.create_task(self._serve(request))
            self._server.tasks.add(task)
            task.add_done_callback(self._server.tasks.discard)
        else:
            return False
        return True

    def _read(self, data: bytes) -> Request | None:
        if not (head := _HEAD.match(data)):
            return None
        fields = [line.partition(": ") for line in head[2].decode().splitlines()]
        headers, body = {name.lower(): value for name, _, value in fields}, data[head.end() :]
        is_usual = len(headers) == len(fields) and headers.keys() <= _USUAL_HEADERS
        if not is_usual or headers.get("content-length") != str(len(body)):
            return None
        client = headers.get("x-forwarded-for", self._client)
        if "x-forwarded-for" in headers and not (self._client in self._proxies and _is_one_address(client)):
            return None
        request = WholeRequest(head[1].decode(), headers, body, client, self._closed)
        request.as_sent = data
        return request

    async def _serve(self, request: Request) -> None:
        log_context.request_id.set(request_id := tracing.new_id())
        try:
            reply = await self._answer(request)
        except Exception:
            log.exception("Cannot answer %s.", request.path)
            reply = Reply.text(500, "Internal Server Error")
        self._is_answering = False
        self._send(reply, request_id, may_shed=request.path != POLL)
        if self._held and not self._transport.is_closing():
            held, self._held = self._held, b""
            self._transport.resume_reading()
            self.data_received(held)

    def _send(self, reply: Reply, request_id: str, may_shed: bool) -> None:
        if self._transport.is_closing():
            return
        is_last = self._is_stopping or (may_shed and is_shed(len(self._server.connections)))
        head = f"{_STATUS_LINES[reply.status]}content-length: {len(reply.body)}\r\nx-request-id: {request_id}\r\n"
        for name, value in reply.headers.items():
            head += f"{name}: {value}\r\n"
        head += "connection: close\r\n\r\n" if is_last else "\r\n"
        self._transport.write(head.encode() + reply.body)
        self._answered_at = self._loop.time()
        if is_last:
            self._transport.close()

    def _close_if_idle(self) -> None:
        """One timer serves many requests. That is cheaper than one for each."""
        left = IDLE_SECONDS if self._is_answering else self._answered_at + IDLE_SECONDS - self._loop.time()
        if left > 0:
            self._idle_timer = self._loop.call_later(left, self._close_if_idle)
        else:
            self._transport.close()

    def _hand_over(self) -> asyncio.Protocol:
        self._leave()
        self._usual = self._make_usual()
        self._usual.connection_made(self._transport)
        if self._is_write_paused:
            self._usual.pause_writing()
        return self._usual

    def _leave(self) -> None:
        self._server.connections.discard(self)
        self._idle_timer.cancel()


def _is_one_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return "%" not in text  # a zone may hold any text
