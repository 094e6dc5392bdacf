"""Who is making a change. Actions check the actor themselves, so console and APIs cannot differ."""

from dataclasses import dataclass

from django.db import models
from django.http import HttpRequest

from apps.core.errors import Forbidden


class Role(models.TextChoices):
    TENANT = "tenant"  # sees and manages one tenant's instances and images, and nothing of the fleet
    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"


_RANK = ["", *Role.values]


@dataclass(frozen=True)
class Actor:
    kind: str  # user, token, agent or system
    name: str
    role: str = ""
    deploys: frozenset[str] = frozenset()  # environments
    manages_acl: bool = False
    tenant: str = ""  # with the tenant role
    purpose: str = ""  # of a token that a watched system holds, and that may do nothing else
    key: str = ""  # of the user's or token's row, since a name can change hands
    plans: frozenset[str] = frozenset()  # environments

    def has(self, role: str) -> bool:
        return _RANK.index(self.role) >= _RANK.index(role)

    def has_rights_of(self, other: "Actor") -> bool:
        return self.has(Role.ADMIN) or (
            self.has(other.role)
            and (other.tenant in ("", self.tenant) or self.has(Role.OPERATOR))
            and self.deploys >= other.deploys
            and all(map(self.may_plan, other.plans))
            and self.manages_acl >= other.manages_acl
            and other.purpose in ("", self.purpose)
        )

    def require(self, role: str) -> None:
        if not self.has(role):
            held = f"the {self.role} role" if self.role else "no role"
            raise Forbidden(f"This needs the {role} role, and {self.name} has {held}.")

    def may_deploy(self, environment: str) -> bool:
        return self.has(Role.ADMIN) or environment in self.deploys

    def require_deploy(self, environment: str) -> None:
        """For whatever decides what runs on a host."""
        if not self.may_deploy(environment):
            raise Forbidden(f"This needs the admin role, or a token that may deploy to {environment}.")

    def may_plan(self, environment: str) -> bool:
        return self.has(Role.OPERATOR) or environment in self.deploys | self.plans

    def require_plan(self, environment: str) -> None:
        """A plan shows what hosts' files hold, as a run's diffs do."""
        if not self.may_plan(environment):
            raise Forbidden(f"This needs the operator role, or a token that may plan for or deploy to {environment}.")

    def require_owner(self, tenant: str | None) -> None:
        """For changing what belongs to a tenant or, with None, to the whole fleet."""
        if not (self.role == Role.TENANT and self.tenant == tenant):
            self.require(Role.OPERATOR)


SYSTEM = Actor("system", "Trimtab", Role.ADMIN)
NOBODY = Actor("user", "a visitor")


def actor_of(request: HttpRequest) -> Actor:
    """The person behind a console request."""
    return getattr(request.user, "actor", NOBODY)
