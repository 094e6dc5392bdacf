from collections.abc import Collection

from apps.access.lookup import tokens_with_rules
from apps.access.models import Token
from apps.services.verdicts import Credential, TokenState
from trimtab_agent.shared.acl import Rights


def credentials_by_digest(digests: Collection[str]) -> dict[str, Credential]:
    """Read from the database each time: no cached verdict admits a service."""
    found = {token.digest: _credential(token, Rights(rules)) for token, rules in tokens_with_rules(digests)}
    return dict.fromkeys(digests, Credential(TokenState.UNKNOWN)) | found


def _credential(token: Token, rights: Rights) -> Credential:
    state = TokenState.ABSENT if token.is_anonymous else TokenState(token.state)
    return Credential(state, str(token), rights)
