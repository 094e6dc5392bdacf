"""/v1/kv/ and /v1/txn in the gateway, and the keys' part of an agent's poll."""

from collections.abc import Callable, Sequence

import msgspec

from apps.agents.consul_sections import ConsulCall, ConsulSection, Serving, not_allowed
from apps.agents.models import Agent
from apps.core.actor import Actor
from apps.core.asgi import Refused, Reply, Request
from apps.core.errors import Forbidden
from apps.core.live import read_database
from apps.core.write_queue import GroupWriter
from apps.kv import store
from apps.kv.key_reads import KeyReads
from apps.kv.transactions import NoSession, Outcome
from trimtab_agent.shared import kv_txn, wire
from trimtab_agent.shared.acl import Rights, denial
from trimtab_agent.shared.kv import MAX_VALUE_BYTES, WRITES, Operation, TooLarge, Verb, value_too_large
from trimtab_agent.shared.kv_requests import key_read_at, parse_write
from trimtab_agent.shared.text import quoted
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.shared.unsupported import refuse_parameters, unserved

_BYTES_TO_A_WRITE = 32 * 1024  # a value weighs as much as one small write for each of these


class KeyCalls(ConsulSection):
    paths = ("kv", "txn", wire.KEY_NEWS_PATH)

    def __init__(self, serving: Serving) -> None:
        super().__init__(serving)
        self._reads = KeyReads(serving)
        self._writer = GroupWriter(store.write_all, _weight)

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
            key = call.path.removeprefix("kv/")
            if call.method == "GET":
                return await self._reads.read(key_read_at(key, call.request.raw_query), call)
            if call.method in ("PUT", "DELETE"):
                return await self._write_key(key, call)
            return not_allowed(call.method, "GET", "PUT", "DELETE")
        if call.path == "txn":
            return await self._transact(call) if call.method == "PUT" else not_allowed(call.method, "PUT")
        if call.path == wire.KEY_NEWS_PATH and call.agent:
            return Reply.json(await self._reads.news(await _watch_in(call.request)))
        return Reply.text(*unserved(call.path))

    async def _write_key(self, key: str, call: ConsulCall) -> Reply:
        token = await self._serving.tokens.usable(call.digest)
        body = await _body(call.request, MAX_VALUE_BYTES, value_too_large)
        operation = parse_write(call.method, key, call.request.query, body)
        if refusal := _refusal(token.rights, operation):
            raise Forbidden(refusal)
        outcome = await self._write(token.actor, [operation], call.agent)
        for _, error in outcome.errors:
            if isinstance(error, NoSession):
                return Reply.text(500, str(error))  # as in Consul, whose clients look for both status and text
        return Reply.json(not outcome.errors, headers={wire.WRITTEN_HEADER: str(outcome.index)})

    async def _transact(self, call: ConsulCall) -> Reply:
        token = await self._serving.tokens.usable(call.digest)
        refuse_parameters(call.request.query)
        body = await _body(call.request, kv_txn.MAX_BODY_BYTES, kv_txn.transaction_too_large)
        operations = kv_txn.parse_transaction(body)
        if refusals := [(at, why) for at, each in enumerate(operations) if (why := _refusal(token.rights, each))]:
            return _conflict(refusals, {})
        if any(each.verb in WRITES for each in operations):
            outcome = await self._write(token.actor, operations, call.agent)
            headers = {wire.WRITTEN_HEADER: str(outcome.index)}
        else:
            outcome = await read_database(lambda: store.read(operations), self._writers.patience.write)
            headers = {"X-Consul-KnownLeader": "true", "X-Consul-LastContact": "0"}
        if outcome.errors:
            return _conflict(outcome.errors, headers)
        results = [
            {"KV": each.in_consuls_shape()} for each in outcome.results if token.rights.may_read("key", each.key)
        ]
        return Reply.json({"Results": results, "Errors": None}, headers=headers)

    async def _write(self, actor: Actor, operations: Sequence[Operation], agent: Agent | None) -> Outcome:
        transaction = store.Transaction(actor, operations, agent.host_id if agent else None)
        outcome = await self._writer(transaction, self._writers.patience.write)
        if outcome.index > self._feed.index:
            await self._feed.catch_up()  # so that the caller reads its own write
        return outcome


def _refusal(rights: Rights, operation: Operation) -> str:
    """Empty if the token may. What it gets of a tree is filtered instead."""
    key = operation.key
    if operation.verb is Verb.DELETE_TREE:
        lacks = f"Permission denied: the token lacks key:write on every key under {quoted(key)}"
        return "" if rights.may_write_all("key", key) else lacks
    if operation.verb in WRITES or operation.verb is Verb.CHECK_NOT_EXISTS:
        return "" if rights.may_write("key", key) else denial("key", "write", key)
    return "" if operation.verb is Verb.GET_TREE or rights.may_read("key", key) else denial("key", "read", key)


def _conflict(errors: Sequence[tuple[int, object]], headers: dict[str, str]) -> Reply:
    listed = [{"OpIndex": number, "What": str(error)} for number, error in errors]
    return Reply.json({"Results": None, "Errors": listed}, 409, headers)


def _weight(transaction: store.Transaction) -> float:
    return sum(1 + len(each.value) / _BYTES_TO_A_WRITE for each in transaction.operations)


async def _body(request: Request, limit: int, too_large: Callable[[], TooLarge]) -> bytes:
    try:
        return await request.body(limit)
    except Refused as refusal:
        raise too_large() if refusal.status == 413 else refusal from None


async def _watch_in(request: Request) -> wire.KeyWatch:
    try:
        return msgspec.json.decode(await request.body(MAX_VALUE_BYTES), type=wire.KeyWatch)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"The server cannot read this KeyWatch message: {error}") from None
