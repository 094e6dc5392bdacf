"""Gives each request an ID, for its answer and its log lines, and writes the access log."""

import logging
import re
import time
from collections.abc import Awaitable, Callable
from random import getrandbits
from typing import Any

from apps.core.asgi import Receive, Scope, Send
from apps.monitoring import log_context

access_log = logging.getLogger("access")
_HEADER = b"x-request-id"
_SANE_ID = re.compile(rb"[A-Za-z0-9._:=-]{8,128}")
_LONGEST_PATH = 512


class Traced:
    def __init__(self, application: Callable[[Scope, Receive, Send], Awaitable[None]]) -> None:
        self._application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._application(scope, receive, send)
            return
        request_id, status, began = _id_of(scope), 500, time.monotonic()
        # Never reset: each request has a task of its own, in which the server goes on to log an uncaught error.
        log_context.request_id.set(request_id.decode())

        def send_with_id(message: Any) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (_HEADER, request_id)]
            return send(message)

        try:
            await self._application(scope, receive, send_with_id)
        finally:
            if access_log.isEnabledFor(logging.INFO):
                _log_access(scope, status, time.monotonic() - began)


def _id_of(scope: Scope) -> bytes:
    for name, value in scope["headers"]:
        if name == _HEADER and _SANE_ID.fullmatch(value):
            return value
    return b"%032x" % getrandbits(128)


def _log_access(scope: Scope, status: int, seconds: float) -> None:
    fields = {
        "client": (scope.get("client") or [""])[0],
        "method": scope["method"],
        "path": scope["path"] if len(scope["path"]) <= _LONGEST_PATH else "(too long)",
        "status": status,
        "duration_ms": round(1000 * seconds, 1),
    }
    access_log.info("%s %s %s %s %s ms", *fields.values(), extra={"fields": fields})
