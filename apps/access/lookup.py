"""From a secret's digest to its token."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable

from apps.access import grants
from apps.access.models import Token
from apps.core.sql import fetch, one_of, select_in
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rule

# A row for each policy of a token, for each of its ACL roles, and for each policy of those.
_LINKED = """
    WITH asked AS (SELECT id, digest FROM access_token WHERE digest IN {digests}),
    held AS (SELECT digest, aclrole_id FROM asked JOIN access_token_acl_roles link ON link.token_id = asked.id),
    carried AS (
        SELECT digest, policy_id FROM asked JOIN access_token_policies link ON link.token_id = asked.id
        UNION
        SELECT digest, policy_id FROM held JOIN access_aclrole_policies USING (aclrole_id)
    )
    SELECT digest, rules, datacenters, NULL, NULL, NULL FROM carried JOIN access_policy ON id = policy_id
    UNION ALL
    SELECT digest, '', NULL, service_identities, node_identities, templated_policies
    FROM held JOIN access_aclrole ON id = aclrole_id
"""


def tokens_by_digest(digests: Iterable[str]) -> dict[str, Token]:
    """Deleted and expired ones too."""
    tokens = Token.objects.filter(digest__in=set(digests)).select_related("tenant")
    return {token.digest: token for token in tokens.prefetch_related("policies", "acl_roles__policies")}


def tokens_with_rules(digests: Collection[str]) -> list[tuple[Token, tuple[Rule, ...]]]:
    """In two plain statements, since each registration asks this under the write lock."""
    linked = defaultdict[str, list[Rule]](list)
    for digest, rules, *lists in fetch(_LINKED.format(digests=one_of(digests)), *digests):
        datacenters, *identities = (json.loads(each or "[]") for each in lists)
        linked[digest] += [*grants.of_policy(rules, datacenters), *grants.of_identities(*identities)]
    return [(token, token.rules_with(linked[token.digest])) for token in select_in(Token, "digest", digests)]


def find_token(digest: str) -> Token | None:
    return tokens_by_digest([digest]).get(digest)


def refusal_of(token: Token | None) -> str:
    """Empty for a token that can be used."""
    if token is None or token.state == "deleted":
        return wire.TOKEN_UNKNOWN
    return wire.TOKEN_EXPIRED if token.state == "expired" else ""
