"""From a secret's digest to its token."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable

from apps.access import grants
from apps.access.models import Token
from apps.core.sql import fetch, one_of, select
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rule

# A row for each policy of a token, and for each policy of its ACL roles, with that role's identities.
_LINKED = """
    SELECT digest, rules, datacenters, NULL, NULL, NULL
    FROM access_token token
    JOIN access_token_policies link ON link.token_id = token.id
    JOIN access_policy policy ON policy.id = link.policy_id
    WHERE {among}
    UNION ALL
    SELECT digest, rules, datacenters, held.service_identities, held.node_identities, held.templated_policies
    FROM access_token token
    JOIN access_token_acl_roles holding ON holding.token_id = token.id
    JOIN access_aclrole held ON held.id = holding.aclrole_id
    LEFT JOIN access_aclrole_policies link ON link.aclrole_id = held.id
    LEFT JOIN access_policy policy ON policy.id = link.policy_id
    WHERE {among}
"""


def tokens_by_digest(digests: Iterable[str]) -> dict[str, Token]:
    """Deleted and expired ones too."""
    tokens = Token.objects.filter(digest__in=set(digests)).select_related("tenant")
    return {token.digest: token for token in tokens.prefetch_related("policies", "acl_roles__policies")}


def tokens_with_rules(digests: Collection[str]) -> list[tuple[Token, tuple[Rule, ...]]]:
    """In two plain statements, since each registration asks this under the write lock."""
    among, linked = f"digest IN {one_of(digests)}", defaultdict[str, list[Rule]](list)
    for digest, rules, *lists in fetch(_LINKED.format(among=among), *digests, *digests):
        datacenters, *identities = (json.loads(each or "[]") for each in lists)
        linked[digest] += [*grants.of_policy(rules or "", datacenters), *grants.of_identities(*identities)]
    return [(token, token.rules_with(linked[token.digest])) for token in select(Token, among, *digests)]


def find_token(digest: str) -> Token | None:
    return tokens_by_digest([digest]).get(digest)


def refusal_of(token: Token | None) -> str:
    """Empty for a token that can be used."""
    if token is None or token.state == "deleted":
        return wire.TOKEN_UNKNOWN
    return wire.TOKEN_EXPIRED if token.state == "expired" else ""
