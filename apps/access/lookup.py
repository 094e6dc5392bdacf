"""From a secret's digest to its token."""

from collections.abc import Iterable

from apps.access.models import Token
from trimtab_agent.shared import wire


def tokens_by_digest(digests: Iterable[str]) -> dict[str, Token]:
    """Deleted and expired ones too."""
    tokens = Token.objects.filter(digest__in=set(digests)).select_related("tenant").prefetch_related("policies")
    return {token.digest: token for token in tokens}


def find_token(digest: str) -> Token | None:
    return tokens_by_digest([digest]).get(digest)


def refusal_of(token: Token | None) -> str:
    """Empty for a token that can be used."""
    if token is None or token.state == "deleted":
        return wire.TOKEN_UNKNOWN
    return wire.TOKEN_EXPIRED if token.state == "expired" else ""
