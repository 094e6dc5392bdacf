"""Consul-style access rules: reading a policy, and matching a name against it. The default is deny."""

import hashlib
from collections.abc import Iterable

import msgspec

from trimtab_agent.shared.documents import parse_json_or_hcl
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.text import MAX_NAME, is_one_line, quoted
from trimtab_agent.shared.tree import BadInput

RESOURCES = ("service", "node", "agent", "tenant")
_STRENGTH = {"read": 1, "write": 2, "deny": 3}
_OTHER_CONSUL_RESOURCES = (
    *("key", "key_prefix", "session", "session_prefix", "event", "event_prefix", "query", "query_prefix"),
    *("keyring", "operator", "mesh", "peering"),
)


class Rule(msgspec.Struct, frozen=True, order=True):
    resource: str
    name: str
    prefix: bool
    level: str


def parse_policy(text: str) -> list[Rule]:
    policy = Fields(parse_json_or_hcl(text))
    rules = []
    for resource in RESOURCES:
        for key in (resource, f"{resource}_prefix"):
            for name, block in (named for table in policy.tables(key) for named in table.named_tables()):
                if len(name) > MAX_NAME or not is_one_line(name):
                    raise BadInput(f"{key} {quoted(name)} is not a usable name")
                rules.append(Rule(resource, name, key != resource, _level(block, "policy")))
                block.finish(unsupported=["intentions"])
    if policy.has("acl"):
        rules.append(Rule("acl", "", False, _level(policy, "acl")))
    policy.finish(unsupported=_OTHER_CONSUL_RESOURCES)
    return rules


def service_identity(name: str) -> list[Rule]:
    """What a service needs to register itself and to find the others."""
    own = [Rule("service", each, False, "write") for each in (name, f"{name}-sidecar-proxy")]
    return [*own, Rule("service", "", True, "read"), Rule("node", "", True, "read")]


def _level(fields: Fields, key: str) -> str:
    level = fields.text(key)
    if level not in _STRENGTH:
        raise fields.error(key, 'must be "read", "write" or "deny"')
    return level


class Rights:
    """What some rules allow together.

    An exact name beats a prefix, a longer prefix a shorter one, and on the same name deny beats write beats read.
    Names match in any case, as catalog reads do; otherwise "Web" would slip past a rule that denies "web".
    """

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self._levels: dict[tuple[str, str, bool], str] = {}
        for rule in sorted(rules, key=lambda rule: _STRENGTH.get(rule.level, 3)):
            self._levels[rule.resource, rule.name.lower(), rule.prefix] = rule.level
        self._prefixes = sorted((key for key in self._levels if key[2]), key=lambda key: -len(key[1]))
        self.fingerprint = hashlib.sha256(repr(sorted(self._levels.items())).encode()).hexdigest()[:32]

    def _level(self, resource: str, name: str) -> str:
        name = name.lower()
        if exact := self._levels.get((resource, name, False)):
            return exact
        matching = (key for key in self._prefixes if key[0] == resource and name.startswith(key[1]))
        return next((self._levels[key] for key in matching), "deny")

    def may_read(self, resource: str, name: str = "") -> bool:
        return self._level(resource, name) in ("read", "write")

    def may_read_some(self, resource: str) -> bool:
        return any(level != "deny" for key, level in self._levels.items() if key[0] == resource)

    def may_read_all(self, resource: str) -> bool:
        levels = [level for key, level in self._levels.items() if key[0] == resource]
        return (resource, "", True) in self._levels and "deny" not in levels

    def may_write(self, resource: str, name: str = "") -> bool:
        return self._level(resource, name) == "write"


def right(resource: str, level: str, name: str) -> str:
    """A right as messages name it: `service:write on "web"`."""
    return f"{resource}:{level} on {quoted(name)}"


def denial(resource: str, level: str, name: str) -> str:
    return f"Permission denied: the token lacks {right(resource, level, name)}"
