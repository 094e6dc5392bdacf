from collections import defaultdict
from collections.abc import Collection

from apps.access.models import Token
from apps.core.sql import fetch, one_of, select
from apps.services.verdicts import Credential, TokenState
from trimtab_agent.shared.acl import Rights

_POLICIES = (
    "SELECT digest, rules FROM access_token token JOIN access_token_policies link ON link.token_id = token.id "
    "JOIN access_policy policy ON policy.id = link.policy_id"
)


def credentials_by_digest(digests: Collection[str]) -> dict[str, Credential]:
    """Read from the database each time: no cached verdict admits a service."""
    among, policies = f"digest IN {one_of(digests)}", defaultdict(list)
    for digest, rules in fetch(f"{_POLICIES} WHERE {among}", *digests):
        policies[digest].append(rules)
    found = {token.digest: _credential(token, policies[token.digest]) for token in select(Token, among, *digests)}
    return dict.fromkeys(digests, Credential(TokenState.UNKNOWN)) | found


def _credential(token: Token, policies: list[str]) -> Credential:
    state = TokenState.ABSENT if token.is_anonymous else TokenState(token.state)
    return Credential(state, str(token), Rights(token.rules_under(policies)))
