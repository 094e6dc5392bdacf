"""Drops the rest of a refused body. A caller that is cut off while it sends would never read the refusal."""

import asyncio
import contextlib
from typing import Any

from apps.core.asgi import Request, Send

_BODY = "http.response.body"
PAUSE_SECONDS = 2.0  # a caller that reads while it sends stops at the refusal, and then waits for its end


class Lingering:
    """Stands in for `send`. granian reads no more once an answer is whole, so its last byte waits until then."""

    def __init__(self, request: Request, send: Send, most_seconds: float) -> None:
        self._request, self._send, self._most_seconds = request, send, most_seconds
        self._last_byte = b""

    async def __call__(self, message: Any) -> None:
        if message["type"] != _BODY or not (self._request.has_unread_body or self._last_byte):
            await self._send(message)
            return
        body = self._last_byte + message.get("body", b"")
        self._last_byte = body[-1:]
        if body[:-1]:
            await self._send({"type": _BODY, "body": body[:-1], "more_body": True})
        if not message.get("more_body"):
            await self._drop_the_rest()
            await self._send({"type": _BODY, "body": self._last_byte})

    async def _drop_the_rest(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._most_seconds):
                while self._request.has_unread_body:
                    await asyncio.wait_for(self._request.receive(), PAUSE_SECONDS)
