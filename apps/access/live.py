"""Tokens' rights, held in the gateway's memory."""

import time
from dataclasses import dataclass

from apps.access import usage
from apps.access.lookup import tokens_by_digest
from apps.access.models import TOKEN_TOPIC, Token
from apps.core.actor import NOBODY, Actor
from apps.core.errors import Forbidden
from apps.core.live import ChangeFeed, KeyedCache
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rights


@dataclass(frozen=True)
class KnownToken:
    as_sent: wire.TokenRights
    rights: Rights
    actor: Actor = NOBODY

    @property
    def refusal(self) -> str:
        return self.as_sent.refusal_at(time.time())


class LiveTokens:
    def __init__(self, feed: ChangeFeed) -> None:
        self._cache = KeyedCache(feed, TOKEN_TOPIC, _load)

    async def load_all(self) -> None:
        await self._cache.load_ahead(Token.objects.filter(deleted_at=None).values_list("digest", flat=True))

    async def get(self, digest: str) -> tuple[int, KnownToken]:
        return await self._cache.get(TOKEN_TOPIC + digest)

    async def use(self, digest: str) -> Rights:
        return (await self.usable(digest)).rights

    async def usable(self, digest: str) -> KnownToken:
        _, token = await self.get(digest)
        if token.refusal:
            raise Forbidden(token.refusal)
        usage.note(digest)
        return token


def _load(digests: list[str]) -> dict[str, KnownToken]:
    tokens = tokens_by_digest(digests)
    return {digest: _known(tokens.get(digest)) for digest in digests}


def _known(token: Token | None) -> KnownToken:
    if token is None or token.deleted_at:
        return KnownToken(wire.TokenRights(refusal=wire.TOKEN_UNKNOWN), Rights())
    rules = token.rules()
    expires_at = token.expires_at.timestamp() if token.expires_at else None
    return KnownToken(wire.TokenRights(rules, expires_at), Rights(rules), token.actor)
