"""The token that stands in for every DNS client, and what to tell the operator when it cannot read."""

import logging

from trimtab_agent.shared.acl import Rights, right
from trimtab_agent.shared.credentials import proof_of
from trimtab_agent.shared.text import one_line

log = logging.getLogger(__name__)


class Access:
    """It keeps the first problem until the rights change, so that clients cannot fill the log."""

    def __init__(self, secret: str) -> None:
        self.proof = proof_of(secret)
        self.problem = ""
        self._token = "TRIMTAB_DNS_TOKEN" if secret else "the anonymous token"
        self._remedy = "Give it a policy that allows that" + ("." if secret else ", or set TRIMTAB_DNS_TOKEN.")
        self._judged: Rights | None = None

    def note_rights(self, rights: Rights) -> None:
        if self._judged and self._judged.fingerprint == rights.fingerprint:
            return
        self._judged = rights
        lacking = " or ".join(f"{kind}:read" for kind in ("service", "node") if not rights.may_read_some(kind))
        if rights.may_read_some("tenant") and not rights.may_read_some("service"):
            lacking = ""  # it is meant for guests alone
        self._report(lacking and f"DNS finds no service, because {self._token} has no {lacking}. {self._remedy}")

    def note_refusal(self, refusal: str) -> None:
        self._judged = None
        self._report(f"DNS fails, because the server refuses {self._token}: {one_line(refusal)}")

    def note_denial(self, resource: str, name: str | None) -> str:
        """Returns the reason, for the client. With no name, it is the nodes of a service that are hidden."""
        lacking = "node:read on a service's nodes" if name is None else right(resource, "read", name)
        reason = f"{self._token} lacks {lacking}"
        if not self.problem:
            self._report(f"DNS answered NXDOMAIN, because {reason}. {self._remedy}")
        return reason

    def _report(self, problem: str) -> None:
        if problem and problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem
