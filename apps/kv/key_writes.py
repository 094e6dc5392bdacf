"""Checks writes of keys against their tokens, has them made, and words the answers."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import msgspec

from apps.agents.consul_sections import Serving
from apps.agents.models import Agent
from apps.core.errors import Forbidden
from apps.core.live import read_database
from apps.core.write_queue import MOST_TOGETHER, GroupWriter
from apps.kv import store
from apps.kv.store import Transaction
from apps.kv.transactions import NoSession, Outcome
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rights, denial
from trimtab_agent.shared.credentials import digest_of
from trimtab_agent.shared.kv import OF_TREES, WRITES, Operation, Verb
from trimtab_agent.shared.text import quoted

_BYTES_TO_A_WRITE = 32 * 1024  # a value weighs as much as one small write for each of these


class _Allowed(NamedTuple):
    transaction: Transaction
    rights: Rights


class KeyWrites:
    def __init__(self, serving: Serving) -> None:
        self._feed, self._tokens, self._patience = serving.feed, serving.tokens, serving.writers.patience
        self._writer = GroupWriter(_write_messages, _weight)

    async def write(self, writes: Sequence[wire.KeyWrite], agent: Agent | None) -> list[wire.KeyWritten]:
        """Each succeeds or fails by itself."""
        judged = [await self._judge(each, agent) for each in writes]
        outcomes = iter(await self._run([each.transaction for each in judged if isinstance(each, _Allowed)]))
        return [
            _answer(write, next(outcomes), each.rights) if isinstance(each, _Allowed) else each
            for write, each in zip(writes, judged, strict=True)
        ]

    async def _judge(self, write: wire.KeyWrite, agent: Agent | None) -> _Allowed | wire.KeyWritten:
        try:
            token = await self._tokens.usable(digest_of(write.token))
        except Forbidden as refusal:
            return wire.KeyWritten(403, str(refusal).encode())
        refusals = [(at, why) for at, each in enumerate(write.operations) if (why := _refusal(token.rights, each))]
        if refusals:
            return _conflict(refusals, 0) if write.is_transaction else wire.KeyWritten(403, refusals[0][1].encode())
        trees = {each.key for each in write.operations if each.verb is Verb.GET_TREE}
        hidden = {prefix for prefix in trees if not token.rights.may_read_some("key", prefix)}
        host_id = agent.host_id if agent else None
        return _Allowed(Transaction(token.actor, write.operations, host_id, hidden_trees=hidden), token.rights)

    async def _run(self, transactions: list[Transaction]) -> list[Outcome]:
        if not transactions:
            return []
        if not any(operation.verb in WRITES for each in transactions for operation in each.operations):
            return await read_database(lambda: [store.read(each) for each in transactions], self._patience.write)
        outcomes = await self._writer(transactions, self._patience.write)
        if outcomes[-1].index > self._feed.index:
            await self._feed.catch_up()  # so that each caller reads its own write
        return outcomes


def _write_messages(messages: list[list[Transaction]]) -> list[list[Outcome]]:
    outcomes = iter(store.write_all([each for message in messages for each in message]))
    return [list(islice(outcomes, len(message))) for message in messages]


def _weight(message: list[Transaction]) -> float:
    """There is no telling how large a tree is, so one closes its group."""
    operations = (operation for each in message for operation in each.operations)
    return sum(
        MOST_TOGETHER if each.verb in OF_TREES else 1 + len(each.value) / _BYTES_TO_A_WRITE for each in operations
    )


def _refusal(rights: Rights, operation: Operation) -> str:
    """Empty if the token may. What it gets of a tree is filtered instead."""
    key = operation.key
    if operation.verb is Verb.DELETE_TREE:
        lacks = f"Permission denied: the token lacks key:write on every key under {quoted(key)}"
        return "" if rights.may_write_all("key", key) else lacks
    if operation.verb in WRITES or operation.verb is Verb.CHECK_NOT_EXISTS:
        return "" if rights.may_write("key", key) else denial("key", "write", key)
    return "" if operation.verb is Verb.GET_TREE or rights.may_read("key", key) else denial("key", "read", key)


def _answer(write: wire.KeyWrite, outcome: Outcome, rights: Rights) -> wire.KeyWritten:
    if not write.is_transaction:
        for _, error in outcome.errors:
            if isinstance(error, NoSession):
                return wire.KeyWritten(500, str(error).encode())  # Consul's clients look for both status and text
        return _json(200, not outcome.errors, outcome.index)
    if outcome.errors:
        return _conflict(outcome.errors, outcome.index)
    results = [{"KV": each.in_consuls_shape()} for each in outcome.results if rights.may_read("key", each.key)]
    return _json(200, {"Results": results, "Errors": None}, outcome.index)


def _conflict(errors: Sequence[tuple[int, object]], index: int) -> wire.KeyWritten:
    listed = [{"OpIndex": number, "What": str(error)} for number, error in errors]
    return _json(409, {"Results": None, "Errors": listed}, index)


def _json(status: int, value: object, index: int) -> wire.KeyWritten:
    return wire.KeyWritten(status, msgspec.json.encode(value), index)
