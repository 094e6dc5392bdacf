"""Sessions, and reads of locks. Only the server answers them.

A holder takes a parked read to mean that it still has its lock. So a read stays parked only while the server keeps
saying that nothing has changed, and fails within NOTICE_SECONDS of the last time that it did.
"""

import asyncio
import math
import time

from aiohttp import web

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.services.http.relay import Relay, no_server, response_from, secret_of
from trimtab_agent.services.http.requests import query_of
from trimtab_agent.shared.consul_reads import parse_blocking
from trimtab_agent.shared.sessions import NOTICE_SECONDS

# An answer can be this old when its caller gets it, and the caller's next read can take as long to fail.
OLDEST_ANSWER = NOTICE_SECONDS / 2
SLICE_SECONDS = 2.0  # that the server is asked to wait at a time
RETRY_SECONDS = 0.25
# Clients try a failed read again a few times before they let go, so for a while those tries must fail quickly.
HURRIED_ANSWER, HURRY_SECONDS = 1.0, 15.0


class LockReads:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._hurried_until = -math.inf

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", "/v1/session/{rest:.*}", self._session_call)]

    async def _session_call(self, request: web.Request) -> web.Response:
        return await (self.read(request) if request.method == "GET" else self._relay.pass_on(request))

    async def read(self, request: web.Request) -> web.Response:
        is_hurried = time.monotonic() < self._hurried_until
        try:
            return await self._follow(request, HURRIED_ANSWER if is_hurried else OLDEST_ANSWER)
        except Unreachable as error:
            if time.monotonic() >= self._hurried_until:
                self._hurried_until = time.monotonic() + HURRY_SECONDS
            return no_server(error)

    async def _follow(self, request: web.Request, patience: float) -> web.Response:
        index, wait = parse_blocking(query_of(request))
        url = request.rel_url.without_query_params("token", "stale", "cached").update_query(consistent="")
        began, is_parked = time.monotonic(), False
        give_up = began + patience
        while True:
            sent = time.monotonic()
            this_wait = min(SLICE_SECONDS, began + wait - sent, (give_up - sent) / 2)
            path = str(url.update_query(wait=f"{max(math.ceil(this_wait * 1000), 1)}ms"))
            will_go_on = this_wait < began + wait - sent  # so a large tree that has not changed need not be sent
            try:
                status, headers, body = await self._relay.ask(
                    "GET", path, secret_of(request), timeout=give_up - sent, only_news=will_go_on
                )
            except Unreachable:
                if not is_parked or time.monotonic() + 2 * RETRY_SECONDS >= give_up:
                    raise
                await asyncio.sleep(RETRY_SECONDS)  # a web process that is replaced need not cost a lock
                continue
            now = time.monotonic()
            is_news = int(headers.get("X-Consul-Index", index + 1)) != index  # none in a refusal; a restore lowers it
            is_due = status != 304 and (is_news or now >= began + wait)
            if request.transport is None or (is_due and now - sent <= OLDEST_ANSWER):
                return response_from(status, headers, body)
            if not is_news:
                give_up, is_parked = sent + NOTICE_SECONDS, True
