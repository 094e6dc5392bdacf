"""/v1/kv/ and /v1/txn. Writes, and the reads of a lock, go to the server. Other reads come from the agent's copy."""

from collections.abc import Callable
from urllib.parse import unquote

from aiohttp import web

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.services.actions import require_right
from trimtab_agent.services.copy import CatalogCopy
from trimtab_agent.services.http.locks import LockReads
from trimtab_agent.services.http.relay import no_server, passable, secret_of
from trimtab_agent.services.http.requests import query_of, taking
from trimtab_agent.services.key_copy import KeyCopy
from trimtab_agent.services.key_writes import KeyWrites
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.credentials import proof_of
from trimtab_agent.shared.kv import Reach, Scope, TooLarge, Verb, value_too_large
from trimtab_agent.shared.kv_requests import KeyRead, key_read_at, parse_write
from trimtab_agent.shared.kv_txn import parse_transaction, transaction_too_large

_PREFIX = "/v1/kv/"
_ROUTE = _PREFIX + r"{key:[\s\S]*}"


class KeysApi:
    def __init__(self, writes: KeyWrites, lock_reads: LockReads, keys: KeyCopy, catalog: CatalogCopy) -> None:
        self._writes, self._lock_reads, self._keys = writes, lock_reads, keys
        self._catalog = catalog  # which knows of a revocation, also when the keys are not followed

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(_ROUTE, self._read, allow_head=False),
            web.put(_ROUTE, self._write),
            web.delete(_ROUTE, self._write),
            web.put("/v1/txn", taking(self._transact)),
        ]

    async def _read(self, request: web.Request) -> web.Response:
        read, token = key_read_at(_key_of(request), request.rel_url.raw_query_string), secret_of(request)
        try:
            if (response := await self._read_copy(token, read)) is not None:
                return response
        except Unreachable as error:
            return no_server(error)
        response = await self._lock_reads.read(request)
        if wire.LOCK_HEADER in response.headers:
            self._keys.note_lock(token, read.scope)
        elif index := response.headers.get("X-Consul-Index"):
            self._keys.note_answer(token, read.scope, int(index))
        return response

    async def _read_copy(self, token: str, read: KeyRead) -> web.Response | None:
        if read.consistent or self._keys.is_withheld(token, read.scope):
            return None
        rights = await self._rights(token, read.scope)
        if (found := await self._keys.read(token, read)) is None:
            return None
        view, age = found
        status, body, headers = view.answer(read, await self._rights(token, read.scope) if read.index else rights, age)
        return web.Response(status=status, body=body, headers=headers)

    async def _rights(self, token: str, scope: Scope) -> Rights:
        rights = await self._catalog.rights(proof_of(token))
        if scope.reach is Reach.KEY:
            require_right(rights, "read", "key", scope.name)
        return rights

    async def _write(self, request: web.Request) -> web.Response:
        body = await _body(request, value_too_large)
        operation = parse_write(request.method, _key_of(request), query_of(request), body)
        return await self._send(wire.KeyWrite(passable(secret_of(request)), [operation]))

    async def _transact(self, request: web.Request) -> web.Response:
        operations = parse_transaction(await _body(request, transaction_too_large))
        return await self._send(wire.KeyWrite(passable(secret_of(request)), operations, is_transaction=True))

    async def _send(self, write: wire.KeyWrite) -> web.Response:
        try:
            written = await self._writes.write(write)
        except Unreachable as error:
            return no_server(error)
        if written.index:
            self._keys.note_write(write.operations, written.index)
            for key in (each.key for each in write.operations if each.verb is Verb.LOCK):
                self._keys.note_lock(write.token, Scope(Reach.KEY, key))
        return web.Response(status=written.status, body=written.body, headers=written.headers)


def _key_of(request: web.Request) -> str:
    """Decoded as on the server. aiohttp's own decoding would leave bytes that are no UTF-8 as they were written."""
    return unquote(request.rel_url.raw_path).removeprefix(_PREFIX)


async def _body(request: web.Request, too_large: Callable[[], TooLarge]) -> bytes:
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large() from None
