"""Hands requests to Django, in pools of threads that no slow or greedy caller can fill."""

import asyncio
import re
from collections.abc import Hashable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from a2wsgi import WSGIMiddleware
from django.conf import settings
from django.db import connection

from apps.core.asgi import Refused, Reply, Request, Scope, Send
from apps.core.extensions import app_hooks
from project.gateway.limits import Limits
from trimtab_agent.shared.documents import MAX_DOCUMENT_BYTES

PAGE_THREADS = 4
STATIC_THREADS = 16  # a large file holds one for as long as its reader takes
UPLOAD_THREADS = 4  # in each pool for large bodies
THREADS_FOR_ONE_CALLER = PAGE_THREADS - 1
CALLER_LEFT = 499  # for the access log, as nginx has it


class DjangoPools:
    def __init__(self, django: Any, limits: Limits) -> None:
        self._limits = limits
        self._pages: Any = WSGIMiddleware(django, workers=PAGE_THREADS)
        self._static: Any = WSGIMiddleware(partial(_keeping_no_connection, django), workers=STATIC_THREADS)
        self._large_bodies = [body for hooks in app_hooks() for body in hooks.large_bodies]
        pools = {body.pool for body in self._large_bodies}
        self._uploads: dict[str, Any] = {pool: WSGIMiddleware(django, workers=UPLOAD_THREADS) for pool in pools}
        self._turns: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    async def answer(self, request: Request, scope: Scope, send: Send) -> None:
        """Raises Refused or OverLimit."""
        route = f"{request.method} {request.path}"
        large = next((body for body in self._large_bodies if re.fullmatch(body.route, route)), None)
        _check(request, large.limit if large else MAX_DOCUMENT_BYTES)
        # granian makes up an empty Host for a request that has none, such as HAProxy's check. Django would refuse it.
        scope["headers"] = [header for header in scope["headers"] if header != (b"host", b"")]
        if large:
            await self._uploads[large.pool](scope, request.receive, send)
        else:
            with self._limits.django_requests.held_by(caller := _caller(request)):
                await self._answer_in_turn(request, scope, send, caller)

    async def _answer_in_turn(self, request: Request, scope: Scope, send: Send, caller: Hashable) -> None:
        body, hung_up = await self._whole_body(request), request.hung_up
        pool = self._static if request.method == "GET" and request.path.startswith(settings.STATIC_URL) else self._pages

        async def receive() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        async with self._turns.setdefault(caller, asyncio.Semaphore(THREADS_FOR_ONE_CALLER)):
            await (Reply(CALLER_LEFT, b"").send(send) if hung_up.done() else pool(scope, receive, send))

    async def _whole_body(self, request: Request) -> bytes:
        """Django gets a request only once its body is here, or four slow callers would hold all its threads."""
        try:
            async with asyncio.timeout(self._limits.body_seconds):
                return await request.body(MAX_DOCUMENT_BYTES)
        except TimeoutError:
            request.abandon_body()
            raise Refused(408, f"The body did not arrive within {self._limits.body_seconds:g} s.") from None


def _keeping_no_connection(django: Any, environ: Any, start_response: Any) -> Any:
    """The page for a missing file may ask the database, and these threads are many."""
    try:
        return django(environ, start_response)
    finally:
        connection.close()


def _check(request: Request, largest_body: int | None) -> None:
    if not request.raw_query.isascii():
        raise Refused(400, "Percent-encode the characters of the URL that are not ASCII.")
    if "transfer-encoding" in request.headers:  # WSGI would pass such a body on as empty
        raise Refused(411, "Send the body with a Content-Length.")
    if largest_body and int(request.headers.get("content-length", 0)) > largest_body:
        raise Refused(413, f"The body is larger than the limit of {largest_body // 1024} KiB.")


def _caller(request: Request) -> tuple[str, ...]:
    """As it claims to be. That tells a runaway script from its neighbours, and stops no attacker."""
    return request.client, *(request.headers.get(name, "") for name in ("authorization", "x-consul-token", "cookie"))
