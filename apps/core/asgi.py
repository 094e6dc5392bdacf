"""A request and a reply, just thick enough for the gateway's handlers."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, BinaryIO
from urllib.parse import parse_qsl

import msgspec
from django.conf import settings

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]
RETRY_SOON = {"Retry-After": "5"}
JSON = {"Content-Type": "application/json"}
_LONGEST_QUERY_KEPT = 1024


class Refused(Exception):
    """The request is not taken as it was sent. The message says why."""

    def __init__(self, status: int, problem: str) -> None:
        super().__init__(problem)
        self.status = status


def _pairs(raw_query: str) -> tuple[tuple[str, str], ...]:
    return tuple(parse_qsl(raw_query, keep_blank_values=True))


_pairs_once = lru_cache(maxsize=512)(_pairs)


class Request:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.client: str = (scope.get("client") or [""])[0]
        self.headers = {key.decode("latin-1"): value.decode("latin-1") for key, value in scope["headers"]}
        self.raw_query: str = scope["query_string"].decode("latin-1")
        self.has_unread_body = self.headers.get("content-length", "0") != "0" or "transfer-encoding" in self.headers
        self._receive = receive
        self._hung_up: asyncio.Future[None] | None = None

    @property
    def query(self) -> tuple[tuple[str, str], ...]:
        return (_pairs_once if len(self.raw_query) <= _LONGEST_QUERY_KEPT else _pairs)(self.raw_query)

    async def receive(self) -> Any:
        """The next piece of the body. A caller that has stopped sending counts as gone."""
        try:
            async with asyncio.timeout(settings.UPLOAD_STALL_SECONDS):
                message = await self._receive()
        except TimeoutError:
            message = {"type": "http.disconnect"}
        self.has_unread_body = message.get("more_body", False)
        return message

    async def body(self, limit: int) -> bytes:
        """Raises Refused, since half a message must not be taken for a whole one."""
        body = bytearray()
        while self.has_unread_body:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise Refused(408, f"The body broke off, or stalled for {settings.UPLOAD_STALL_SECONDS:g} s.")
            body += message.get("body", b"")
            if len(body) > limit:
                raise Refused(413, f"The body is larger than the limit of {limit // 1024} KiB.")
        return bytes(body)

    def abandon_body(self) -> None:
        self.has_unread_body = False

    @property
    def hung_up(self) -> asyncio.Future[None]:
        """Done when the caller has gone. Use it only after reading the body."""
        if self._hung_up is None:
            self._hung_up = asyncio.ensure_future(self._wait_for_disconnect())
        return self._hung_up

    def close(self) -> None:
        if self._hung_up is not None:
            self._hung_up.cancel()

    async def _wait_for_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass


@dataclass(slots=True)
class Reply:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def text(cls, status: int, text: str, headers: Mapping[str, str] | None = None) -> "Reply":
        plain = {"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}
        return cls(status, text.encode(), {**plain, **(headers or {})})

    @classmethod
    def json(cls, value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> "Reply":
        return cls(status, msgspec.json.encode(value), {**JSON, **headers} if headers else JSON)

    async def send(self, send: Send) -> None:
        headers = [(key.encode(), value.encode()) for key, value in self.headers.items()]
        headers.append((b"Content-Length", b"%d" % len(self.body)))
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": self.body})


@dataclass(frozen=True)
class FileReply:
    """Sent a piece at a time, as fast as the caller takes it. It closes the file."""

    file: BinaryIO
    request: Request
    PIECE = 512 * 1024

    async def send(self, send: Send) -> None:
        with self.file:
            size = os.fstat(self.file.fileno()).st_size
            headers = [(b"Content-Type", b"application/octet-stream"), (b"Content-Length", b"%d" % size)]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            while not self.request.hung_up.done() and (piece := await asyncio.to_thread(self.file.read, self.PIECE)):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body"})
