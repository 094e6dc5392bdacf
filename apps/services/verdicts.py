"""Decides what may be listed, and says why not."""

from dataclasses import dataclass, field
from enum import StrEnum

from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rights, denial, right
from trimtab_agent.shared.services import WITHDRAWN
from trimtab_agent.shared.text import quoted


class TokenState(StrEnum):
    ACTIVE = "active"
    EXPIRED = "expired"
    DELETED = "deleted"
    UNKNOWN = "unknown"
    ABSENT = "absent"  # the anonymous token's rights apply


@dataclass(frozen=True)
class Credential:
    state: TokenState
    label: str = ""
    rights: Rights = field(default_factory=Rights)

    def may_list(self, name: str) -> bool:
        return self.state in (TokenState.ACTIVE, TokenState.ABSENT) and self.rights.may_write("service", name)

    def shortfall(self, name: str) -> str:
        needed = right("service", "write", name)
        return {
            TokenState.ACTIVE: f"its token {self.label} lacks {needed}",
            TokenState.EXPIRED: f"its token {self.label} has expired, and it needs {needed}",
            TokenState.DELETED: f"its token {self.label} was deleted, and it needs {needed}",
            TokenState.UNKNOWN: f"its token is unknown to the server, and it needs {needed}",
            TokenState.ABSENT: f"it has no token, and needs {needed}",
        }[self.state]


@dataclass(frozen=True)
class Claim:
    """A service that an agent has, with all that bears on it."""

    name: str
    file: str
    credential: Credential
    granted: bool  # under this ID and name, at some time before
    approved: bool = False
    changed: bool = False  # its definition differs from the one that is listed
    evicted_by: str = ""
    file_problem: str = ""
    withdrawn: bool = False
    removal_held: bool = False  # its eviction is from a backup, and may have been lifted since

    @property
    def authorized(self) -> bool:
        return self.approved or self.credential.may_list(self.name)


def judge(claim: Claim, *, vouched_for: bool = True) -> wire.Verdict:
    """`vouched_for` says whether the agent that reported it is still the host's."""
    what = quoted(claim.name) + (f" from {claim.file}" if claim.file else "")
    if claim.evicted_by and claim.removal_held:
        return wire.Verdict(wire.ZOMBIE, f"{what} is not in the catalog: the restored backup has it as evicted.")
    if claim.evicted_by:
        return wire.Verdict(wire.EVICTED, _eviction(claim.name, claim.evicted_by))
    if not (claim.authorized or claim.granted):
        return wire.Verdict(wire.ZOMBIE, f"{what} is not in the catalog: {claim.credential.shortfall(claim.name)}.")
    if not vouched_for:
        return wire.Verdict(wire.ORPHAN, f"{what} is in the catalog, but the agent that reported it is revoked.")
    if claim.file_problem:
        return wire.Verdict(
            wire.STALE, f"{what} keeps its old definition, because the file is faulty: {claim.file_problem}"
        )
    if claim.changed and not claim.authorized:
        shortfall = claim.credential.shortfall(claim.name)
        return wire.Verdict(wire.UNAUTHORIZED, f"{what} has changed, but stays listed as it was: {shortfall}.")
    if not claim.authorized:
        return wire.Verdict(wire.UNAUTHORIZED, f"{what} stays listed, but {claim.credential.shortfall(claim.name)}.")
    return wire.Verdict(wire.IN_SYNC, WITHDRAWN if claim.withdrawn else "")


@dataclass(frozen=True)
class Incumbent:
    """The service that a registration would replace."""

    name: str
    is_repeated: bool  # it is listed, and the registration has the same token, definition and checks


def refuse_admission(name: str, credential: Credential, incumbent: Incumbent | None, *, evicted_by: str) -> str:
    """Empty when a registration through the API may go ahead. Consul's clients know these messages' first words."""
    if evicted_by:
        return f"Permission denied: {_eviction(name, evicted_by)}"
    if incumbent and incumbent.is_repeated and credential.state != TokenState.ABSENT:
        return ""  # it changes nothing, so a service that registers at each start outlives its token
    if credential.state in (TokenState.UNKNOWN, TokenState.DELETED, TokenState.EXPIRED):
        lapse = wire.TOKEN_EXPIRED if credential.state == TokenState.EXPIRED else wire.TOKEN_UNKNOWN
        return f"{lapse}. This needs {right('service', 'write', name)}"
    for needed in (name, incumbent.name if incumbent else name):
        if not credential.may_list(needed):
            absent = f"Permission denied: no token was given, and this needs {right('service', 'write', needed)}"
            return absent if credential.state == TokenState.ABSENT else denial("service", "write", needed)
    return ""


def _eviction(name: str, by: str) -> str:
    return f"{by} evicted {quoted(name)} from this host. It is refused here until an operator lifts that."
