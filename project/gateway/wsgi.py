"""Bridges to a WSGI application, in which no thread waits for the loop or for a caller.

A streaming bridge has the thread wait for the loop at each part. With a crowded loop, that costs more than most pages.
"""

import asyncio
import contextlib
import contextvars
import io
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from a2wsgi.wsgi import build_environ

from apps.core.asgi import Scope, Send
from project.gateway.fair_threads import FairThreads

T = TypeVar("T")
PIECE_BYTES = 128 * 1024
CALLER_LEFT = 499  # for the access log, as nginx has it


@dataclass(frozen=True)
class Answer:
    head: dict[str, Any]
    content: bytes

    def add_headers(self, headers: Mapping[str, str]) -> None:
        added = [(name.encode(), value.encode()) for name, value in headers.items()]
        self.head["headers"] = [*self.head.get("headers", ()), *added]

    async def send(self, send: Send) -> None:
        await send(self.head)
        await send({"type": "http.response.body", "body": self.content})


class Wsgi:
    def __init__(self, application: Any, threads: int) -> None:
        self._application = application
        self._threads = FairThreads(threads, "WSGI")

    async def answer(self, scope: Scope, body: bytes, caller: Hashable, hung_up: asyncio.Future[None]) -> Answer:
        """In one step, and so in one thread, as a database's connection needs. It is not begun for nobody."""

        def whole() -> Answer:
            with self._answering(scope, body) as (head, parts):
                return Answer(head, b"".join(parts))

        def give_up(_: object) -> None:
            answering.cancel()  # which does nothing once it has begun

        answering = self._submit(caller, whole)
        hung_up.add_done_callback(give_up)
        try:
            return await asyncio.wrap_future(answering)
        except asyncio.CancelledError:
            if not hung_up.done():
                raise
            return Answer({"type": "http.response.start", "status": CALLER_LEFT}, b"")
        finally:
            hung_up.remove_done_callback(give_up)

    async def send_in_pieces(self, scope: Scope, send: Send, caller: Hashable, hung_up: asyncio.Future[None]) -> None:
        """For a file. The next piece is read, by any thread, once the caller has room for it."""

        def in_thread(work: Callable[[], T]) -> Awaitable[T]:
            return asyncio.wrap_future(self._submit(caller, work))

        request = contextlib.ExitStack()
        head, parts = await in_thread(lambda: request.enter_context(self._answering(scope, b"")))
        try:
            await send(head)
            while not hung_up.done() and (piece := await in_thread(lambda: _next_piece(parts))):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            if not hung_up.done():
                await send({"type": "http.response.body"})
        finally:
            await in_thread(request.close)

    def _submit(self, caller: Hashable, work: Callable[[], T]) -> Future[T]:
        as_caller = contextvars.copy_context()  # so that log lines keep the request's ID
        return self._threads.submit(caller, lambda: as_caller.run(work))

    @contextlib.contextmanager
    def _answering(self, scope: Any, body: bytes) -> Iterator[tuple[dict[str, Any], Iterator[bytes]]]:
        head: dict[str, Any] = {"type": "http.response.start"}
        stream: Any = io.BytesIO(body)

        def start_response(status: str, headers: list[tuple[str, str]]) -> None:
            head["status"] = int(status[:3])
            head["headers"] = [(key.lower().encode("latin-1"), text.strip().encode("latin-1")) for key, text in headers]

        parts = self._application(build_environ(scope, stream), start_response)
        try:
            yield head, iter(parts)
        finally:
            if hasattr(parts, "close"):  # Django ends the request here
                parts.close()


def _next_piece(parts: Iterator[bytes]) -> bytes:
    piece = bytearray()
    for part in parts:
        piece += part
        if len(piece) >= PIECE_BYTES:
            break
    return bytes(piece)
