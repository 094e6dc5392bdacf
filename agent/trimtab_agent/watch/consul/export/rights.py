"""Whether the token sees everything. Consul leaves out what it may not read, and before 1.11 gives no sign of that."""

from trimtab_agent.shared.acl import Rights, Rule, parse_policy
from trimtab_agent.shared.consul_import import BUILT_IN_POLICIES, Grantee
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.watch.consul.client import Unreadable
from trimtab_agent.watch.consul.export.acls import HIDDEN, Acls, StoredToken

RESOURCES = ("key", "node", "service", "session")


def too_weak(lack: str) -> Unreadable:
    return Unreadable(
        f"The token in CONSUL_HTTP_TOKEN {lack}, so part of Consul would be missed unseen. "
        "Use one that has the policy global-management and no other."
    )


def require_whole_view(own: StoredToken, acls: Acls, datacenter: str) -> None:
    """It reads the token's own rules, since no question to Consul would find a `deny` on an unknown name."""
    if any(token.secret == HIDDEN for token in acls.tokens):
        raise too_weak('lacks acl = "write", without which Consul hides secrets')
    if own.rules.strip():
        raise too_weak("is a legacy token with rules")
    roles = {link.id for link in own.roles or ()}
    holders: list[Grantee] = [own, *(role for role in acls.roles if role.id in roles)]
    linked = {link.id for holder in holders for link in holder.policies or ()}
    # Their text is not read: it grows with each Consul, and Enterprise nests it in namespaces.
    rules = [Rule(each, "", True, "read") for each in RESOURCES if linked.intersection(BUILT_IN_POLICIES)]
    for policy in acls.policies:
        if policy.id in linked.difference(BUILT_IN_POLICIES) and datacenter in (policy.datacenters or [datacenter]):
            try:
                rules += parse_policy(policy.rules)
            except BadInput as error:
                raise too_weak(f"has the policy {policy.name}, which Trimtab cannot read ({error})") from None
    if hidden := [each for each in RESOURCES if not Rights(rules).may_read_all(each)]:
        raise too_weak(f"may not read every {' or '.join(hidden)}")
