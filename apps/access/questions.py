"""The tokens that a deletion puts at stake."""

from collections.abc import Iterator, Sequence

from apps.access import actions, ownership
from apps.access.models import AclRole, Policy, Token
from apps.core.questions import Stake, at_stake

at_stake(actions.delete_user, actions.delete_token)(ownership.stakes)


@at_stake(actions.delete_policy)
def _holders(policies: Sequence[Policy]) -> Iterator[Stake]:
    yield Stake("Tokens that carry it", Token.objects.carrying(*policies))
    yield Stake("ACL roles that carry it", AclRole.objects.filter(policies__in=policies).distinct())


@at_stake(actions.delete_acl_role)
def _role_holders(roles: Sequence[AclRole]) -> Iterator[Stake]:
    yield Stake("Tokens that carry it", Token.objects.filter(acl_roles__in=roles).distinct())
