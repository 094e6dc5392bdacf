from collections.abc import Iterable

from apps.access.lookup import tokens_by_digest
from apps.access.models import Token
from apps.services.verdicts import Credential, TokenState
from trimtab_agent.shared.acl import Rights


def credentials_by_digest(digests: Iterable[str]) -> dict[str, Credential]:
    """Read from the database each time: no cached verdict admits a service."""
    digests = set(digests)
    tokens = tokens_by_digest(digests)
    return {digest: _credential(tokens.get(digest)) for digest in digests}


def _credential(token: Token | None) -> Credential:
    if token is None:
        return Credential(TokenState.UNKNOWN)
    state = TokenState.ABSENT if token.is_anonymous else TokenState(token.state)
    return Credential(state, str(token), Rights(token.rules()))
