"""From a secret's digest to its token."""

from collections import defaultdict
from collections.abc import Iterable

from apps.access.models import Token
from apps.core.prepared import Prepared, attach
from trimtab_agent.shared import wire

_tokens = Prepared(lambda digests: Token.objects.filter(digest__in=digests).select_related("tenant").order_by())
_policies = Prepared(
    lambda keys: Token.policies.through.objects.filter(token__in=keys).select_related("policy").order_by("policy__name")
)


def tokens_by_digest(digests: Iterable[str]) -> dict[str, Token]:
    """Deleted and expired ones too."""
    tokens, policies = _tokens(set(digests)), defaultdict(list)
    for link in _policies([token.pk for token in tokens]):
        policies[link.token_id].append(link.policy)
    for token in tokens:
        attach(token, "policies", policies[token.pk])
    return {token.digest: token for token in tokens}


def find_token(digest: str) -> Token | None:
    return tokens_by_digest([digest]).get(digest)


def refusal_of(token: Token | None) -> str:
    """Empty for a token that can be used."""
    if token is None or token.state == "deleted":
        return wire.TOKEN_UNKNOWN
    return wire.TOKEN_EXPIRED if token.state == "expired" else ""
