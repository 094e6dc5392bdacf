"""/v1/kv/ and /v1/txn in the gateway, and the keys' part of the agents' protocol."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from apps.agents.consul_sections import ConsulCall, ConsulSection, Serving, not_allowed
from apps.agents.models import Agent
from apps.core.asgi import Refused, Reply, Request
from apps.kv.key_reads import KeyReads
from apps.kv.key_writes import KeyWrites
from trimtab_agent.shared import kv_txn, wire
from trimtab_agent.shared.credentials import consul_secret
from trimtab_agent.shared.kv import MAX_VALUE_BYTES, TooLarge, value_too_large
from trimtab_agent.shared.kv_requests import key_read_at, parse_write
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.shared.unsupported import refuse_parameters, unserved

M = TypeVar("M")


class KeyCalls(ConsulSection):
    paths = ("kv", "txn", wire.KEY_NEWS_PATH, wire.KEY_WRITES_PATH)

    def __init__(self, serving: Serving) -> None:
        super().__init__(serving)
        self._reads, self._writes = KeyReads(serving), KeyWrites(serving)

    async def answer(self, call: ConsulCall) -> Reply:
        try:
            return await self._answer(call)
        except TooLarge as error:
            return Reply.text(413, str(error))

    def poll_topics(self, agent: Agent, poll: wire.Poll) -> list[str]:
        return self._reads.poll_topics(poll.keys)

    async def poll_news(self, agent: Agent, poll: wire.Poll) -> dict[str, object]:
        news = await self._reads.poll_news(poll.keys) if poll.keys else {}
        return {"keys": news} if news else {}

    async def _answer(self, call: ConsulCall) -> Reply:
        if call.path.startswith("kv/"):
            if call.method == "GET":
                return await self._reads.read(key_read_at(call.path.removeprefix("kv/"), call.request.raw_query), call)
            if call.method in ("PUT", "DELETE"):
                return await self._write(call)
            return not_allowed(call.method, "GET", "PUT", "DELETE")
        if call.path == "txn":
            return await self._write(call) if call.method == "PUT" else not_allowed(call.method, "PUT")
        if call.path == wire.KEY_NEWS_PATH and call.agent:
            return Reply.json(await self._reads.news(await _message(call.request, wire.KeyWatch)))
        if call.path == wire.KEY_WRITES_PATH and call.agent:
            return Reply.json(await self._writes.write(await _message(call.request, list[wire.KeyWrite]), call.agent))
        return Reply.text(*unserved(call.path))

    async def _write(self, call: ConsulCall) -> Reply:
        request, is_transaction = call.request, call.path == "txn"
        await self._serving.tokens.use(call.digest)  # before the body is read
        if is_transaction:
            refuse_parameters(request.query)
            body = await _body(request, kv_txn.MAX_BODY_BYTES, kv_txn.transaction_too_large)
            operations = kv_txn.parse_transaction(body)
        else:
            body = await _body(request, MAX_VALUE_BYTES, value_too_large)
            operations = [parse_write(call.method, call.path.removeprefix("kv/"), request.query, body)]
        write = wire.KeyWrite(consul_secret(dict(request.query), request.headers), operations, is_transaction)
        (written,) = await self._writes.write([write], call.agent)
        return Reply(written.status, written.body, written.headers)


async def _body(request: Request, limit: int, too_large: Callable[[], TooLarge]) -> bytes:
    try:
        return await request.body(limit)
    except Refused as refusal:
        raise too_large() if refusal.status == 413 else refusal from None


async def _message(request: Request, kind: type[M]) -> M:
    try:
        return msgspec.json.decode(await request.body(wire.MAX_MESSAGE_BYTES), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"The server cannot read this agent's message: {error}") from None
