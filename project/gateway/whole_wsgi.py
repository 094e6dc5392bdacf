"""Gives a WSGI application a whole request, and takes its whole answer.

A streaming bridge has the thread wait for the loop at each part. With a crowded loop, that costs more than most pages.
"""

import asyncio
import contextvars
import io
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from a2wsgi.wsgi import build_environ

from apps.core.asgi import Scope, Send


class WholeWsgi:
    def __init__(self, application: Any, threads: int) -> None:
        self._application = application
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="WSGI")

    async def __call__(self, scope: Scope, body: bytes, send: Send) -> None:
        as_caller = contextvars.copy_context().run  # so that log lines keep the request's ID
        answering = self._threads.submit(as_caller, self._answer, scope, io.BytesIO(body))
        head, content = await asyncio.wrap_future(answering)
        await send({"type": "http.response.start", **head})
        await send({"type": "http.response.body", "body": content})

    def _answer(self, scope: Any, body: Any) -> tuple[dict[str, Any], bytes]:
        head: dict[str, Any] = {}

        def start_response(status: str, headers: list[tuple[str, str]]) -> None:
            head["status"] = int(status[:3])
            head["headers"] = [(key.lower().encode("latin-1"), text.strip().encode("latin-1")) for key, text in headers]

        parts = self._application(build_environ(scope, body), start_response)
        try:
            return head, b"".join(parts)
        finally:
            if hasattr(parts, "close"):  # Django ends the request here
                parts.close()
