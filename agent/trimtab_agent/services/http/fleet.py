"""The calls that concern the whole fleet: reads from the agent's copy, and writes passed on to the server."""

import time
from urllib.parse import urlsplit

from aiohttp import web

from trimtab_agent.runtime.link import Link
from trimtab_agent.runtime.waiting import wait_for
from trimtab_agent.services.copy import CatalogCopy
from trimtab_agent.services.http.relay import Relay
from trimtab_agent.services.http.requests import json_response, taking, token_of
from trimtab_agent.services.sync import Syncer
from trimtab_agent.shared.catalog import Slice
from trimtab_agent.shared.consul_answers import Answers, read_at
from trimtab_agent.shared.consul_reads import read_headers
from trimtab_agent.shared.credentials import consul_secret
from trimtab_agent.shared.text import is_one_line
from trimtab_agent.shared.tree import BadInput

MOST_TOPICS_ANSWERED = 256


class FleetApi:
    def __init__(self, link: Link, copy: CatalogCopy, syncer: Syncer, relay: Relay) -> None:
        self._relay = relay
        self._link = link
        self._copy = copy
        self._syncer = syncer
        self._answers: dict[str, Answers] = {}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/status/leader", taking(self._leader)),
            web.get("/v1/status/peers", taking(self._peers)),
            web.get("/v1/catalog/datacenters", taking(self._datacenters)),
            web.put("/v1/catalog/{verb:register|deregister}", self._write),
            web.get("/v1/{path:(catalog|health)/.+|agent/members}", self._read),
            web.route("*", "/v1/acl/{rest:.+}", self._pass_on),
        ]

    async def _leader(self, _request: web.Request) -> web.Response:
        return json_response(urlsplit(self._link.url).netloc if self._link.up.is_set() else "")

    async def _peers(self, _request: web.Request) -> web.Response:
        return json_response([urlsplit(self._link.url).netloc])

    async def _datacenters(self, _request: web.Request) -> web.Response:
        return json_response([self._link.identity.datacenter])

    async def _write(self, request: web.Request) -> web.Response:
        """Terraform reads its write back at once, and fails if it is not there."""
        response = await self._relay.pass_on(request)
        if response.status == 200:
            await self._copy.catch_up()
        return response

    async def _read(self, request: web.Request) -> web.Response:
        me = self._link.identity
        read = read_at(request.match_info["path"], request.rel_url.raw_query_string, me.datacenter, me.host)
        if read is None:
            raise web.HTTPNotFound
        token, topic = token_of(request), read.question.topic
        deadline = time.monotonic() + read.wait
        rights, held = await self._copy.read(token, topic, self._syncer.written_index, read.consistent)
        while held.index <= read.index and (left := deadline - time.monotonic()) > 0:
            await wait_for(self._copy.changed, left)
            rights, held = await self._copy.read(token, topic, since=0, fresh=False)
        body = self._answers_from(topic, held.slice).to(read.question, rights)
        return web.Response(body=body, headers=read_headers(held.index, self._staleness()))

    def _staleness(self) -> float | None:
        age, doubted_since = self._copy.age(), self._link.doubted_since
        return age if doubted_since is None else max(age or 0, time.monotonic() - doubted_since)

    def _answers_from(self, topic: str, held: Slice) -> Answers:
        answers = self._answers.get(topic)
        if answers is None or answers.slice is not held:
            if len(self._answers) >= MOST_TOPICS_ANSWERED:
                self._answers.clear()
            answers = self._answers[topic] = Answers(held)
        return answers

    async def _pass_on(self, request: web.Request) -> web.Response:
        secret = consul_secret(request.query, request.headers)
        if not is_one_line(secret) or ".." in request.path.split("/"):
            raise BadInput("the token or the path holds characters that cannot be passed on")
        path = str(request.rel_url.without_query_params("token"))
        status, headers, body = await self._link.request(
            request.method, path, {"X-Consul-Token": secret}, await request.read()
        )
        if request.method != "GET" and status == 200:
            await self._copy.catch_up()
        kept = {key: value for key, value in headers.items() if key.lower().startswith(("content-type", "x-consul-"))}
        return web.Response(status=status, body=body, headers={**kept, "X-Content-Type-Options": "nosniff"})
