"""catalog/register and catalog/deregister in the gateway."""

from collections.abc import Callable
from typing import Any

from apps.access.lookup import refusal_of, tokens_with_rules
from apps.agents.consul_sections import ConsulCall, ConsulSection, not_allowed
from apps.core.asgi import Reply
from apps.core.changes import writing
from apps.core.errors import Forbidden
from apps.services.external import actions, bodies
from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.documents import MAX_DOCUMENT_BYTES, decode, parse_json
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.unsupported import refuse_parameters

_CALLS: dict[str, tuple[Callable[[Fields], Any], Callable[..., object]]] = {
    "catalog/register": (bodies.read_registration, actions.register),
    "catalog/deregister": (bodies.read_deregistration, actions.deregister),
}


class CatalogWrites(ConsulSection):
    paths = tuple(_CALLS)

    async def answer(self, call: ConsulCall) -> Reply:
        if call.path not in _CALLS:
            return Reply.text(404, "The node goes in the body, and not in the path.")
        if call.method != "PUT":
            return not_allowed(call.method, "PUT")
        refuse_parameters(call.request.query)
        rights = await self._serving.tokens.use(call.digest)
        if not (rights.may_write_some("node") or rights.may_write_some("service")):  # spares the write lock
            raise Forbidden("Permission denied: the token has neither node:write nor service:write")
        read, act = _CALLS[call.path]
        asked = read(Fields(parse_json(decode(await call.request.body(MAX_DOCUMENT_BYTES)))))
        await self._writers.write(lambda: _write(act, asked, call.digest))
        return Reply.json(True)


@writing()
def _write(act: Callable[..., object], asked: object, digest: str) -> None:
    """The token is read again under the lock, so that the write cannot race its deletion."""
    token, rules = next(iter(tokens_with_rules([digest])), (None, ()))
    if refusal := refusal_of(token):
        raise Forbidden(refusal)
    assert token
    act(asked, actor=token.actor, rights=Rights(rules))
