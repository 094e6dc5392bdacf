"""Consul-style access rules: reading a policy, and matching a name against it. The default is deny."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from trimtab_agent.shared.documents import parse_json_or_hcl
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.text import MAX_NAME, is_one_line, quoted
from trimtab_agent.shared.tree import BadInput, Table, Value

RESOURCES = ("service", "node", "agent", "key", "session", "tenant")
LONGEST_DESCRIPTION = 4096
_LONGEST_KEY = 4096
_STRENGTH = {"read": 1, "list": 2, "write": 3, "deny": 4}
_READING = frozenset(("read", "list", "write"))
_NO_MESH = "Trimtab has no service mesh"
# Consul's other rules, each with why it is idle here.
_IDLE_BLOCKS = {"event": "Trimtab has no user events", "query": "Trimtab has no prepared queries", "identity": _NO_MESH}
_IDLE_SETTINGS = {
    "keyring": "Trimtab has no gossip keys",
    "operator": "Trimtab has no operator API",
    "mesh": _NO_MESH,
    "peering": "Trimtab has no peering",
}
_IDLE_SCOPES = {"namespace": "Trimtab has no namespaces", "partition": "Trimtab has no partitions"}


class Rule(msgspec.Struct, frozen=True, order=True):
    resource: str
    name: str
    prefix: bool
    level: str


class IdleRule(msgspec.Struct, frozen=True):
    """A part of a policy that is valid in Consul, and grants nothing here."""

    written: str
    why: str


def parse_policy(text: str) -> list[Rule]:
    """The rules that take effect."""
    return [each for each in _read(Fields(parse_json_or_hcl(text))) if isinstance(each, Rule)]


def idle_rules(text: str) -> list[IdleRule]:
    return [each for each in _read(Fields(parse_json_or_hcl(text))) if isinstance(each, IdleRule)]


def _read(policy: Fields) -> Iterator[Rule | IdleRule]:
    for resource in (*RESOURCES, *_IDLE_BLOCKS):
        for key, name, block in _blocks(policy, resource):
            yield from _read_block(resource, key, name, block)
    if policy.text("acl"):
        yield Rule("acl", "", False, _level(policy, "acl"))
    for key, why in _IDLE_SETTINGS.items():
        if policy.text(key):
            yield IdleRule(f'{key} = "{_level(policy, key)}"', why)
    for scope in _IDLE_SCOPES:
        for key, name, block in _blocks(policy, scope):
            yield from _read_scope(scope, key, name, block)
    yield from _unknown_words(policy)


def _read_scope(scope: str, key: str, name: str, block: Fields) -> Iterator[Rule | IdleRule]:
    """Consul Enterprise obeys these blocks and the community edition skips them, so only a deny is safe to take."""
    why = _IDLE_SCOPES[scope]
    covers_default = name in ("", "default") or (key != scope and "default".startswith(name))
    if covers_default and any(_says_deny(entry.value) for entry in block.unread()):
        block.text("policy")  # the right to manage the scope itself
        yield from (each for each in _read(block) if isinstance(each, Rule) and each.level == "deny")
        why += ", so of the rules inside only those that deny count"
    yield IdleRule(f"{key} {quoted(name)}", why)


def _unknown_words(fields: Fields, where: str = "") -> Iterator[IdleRule]:
    """Consul skips them. One with a deny is refused: to skip it would leave open what its author meant to shut."""
    for entry in fields.unread():
        written = quoted(entry.key) + where
        if _says_deny(entry.value):
            problem = f"is an unknown word, so its deny would shut nothing; {fields.cure_for(entry.key)}"
            raise BadInput(f"{written} {problem}", entry.line)
        yield IdleRule(written, "Trimtab does not know this word, so check its spelling")


def _says_deny(value: Value) -> bool:
    if isinstance(value, Table):
        value = [entry.value for entry in value.entries]
    return any(map(_says_deny, value)) if isinstance(value, list) else str(value).lower() == "deny"


def _blocks(policy: Fields, resource: str) -> Iterator[tuple[str, str, Fields]]:
    for key in (resource, f"{resource}_prefix"):
        for name, block in (named for table in policy.tables(key) for named in table.named_tables()):
            if len(name) > (_LONGEST_KEY if resource == "key" else MAX_NAME) or not is_one_line(name):
                raise BadInput(f"{key} {quoted(name)} is not a usable name")
            yield key, name, block


def _read_block(resource: str, key: str, name: str, block: Fields) -> Iterator[Rule | IdleRule]:
    written, level = f"{key} {quoted(name)}", _level(block, "policy", may_list=resource == "key")
    if resource in ("service", "identity"):
        for spelling in ("intentions", "intention"):  # Consul skips the second, which its own tools write
            if block.text(spelling):
                yield IdleRule(f'{spelling} = "{_level(block, spelling)}" in {written}', _NO_MESH)
    if not block.table("sentinel").is_blank() and level == "write":
        level = "read"  # the code is a condition on each write, and nothing here can tell whether it is met
        yield IdleRule(f'policy = "write" in {written}', "Trimtab cannot run its Sentinel code, so it only reads")
    yield from _unknown_words(block, f" in {written}")
    if resource in _IDLE_BLOCKS:
        yield IdleRule(written, _IDLE_BLOCKS[resource])
    else:
        yield Rule(resource, name, key != resource, level)


def _level(fields: Fields, key: str, *, may_list: bool = False) -> str:
    level = fields.text(key).lower()
    if level not in _STRENGTH or (level == "list" and not may_list):
        raise fields.error(key, 'must be "read", ' + '"list", ' * may_list + '"write" or "deny"')
    return level


def service_identity(name: str) -> list[Rule]:
    """What a service needs to register itself and to find the others."""
    own = [Rule("service", each, False, "write") for each in (name, f"{name}-sidecar-proxy")]
    return [*own, Rule("service", "", True, "read"), Rule("node", "", True, "read")]


def _spelling(resource: str, name: str) -> str:
    """Names match in any case, as catalog reads do, or "Web" would slip past a rule that denies "web". Keys do not."""
    return name if resource == "key" else name.lower()


class Rights:
    """What some rules allow together.

    An exact name beats a prefix, a longer prefix a shorter one, and on the same name deny beats write beats read.
    A key's `list` reads, as in a Consul without `enable_key_list_policy`.
    """

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self._levels: dict[tuple[str, str, bool], str] = {}
        for rule in sorted(rules, key=lambda rule: _STRENGTH.get(rule.level, 4)):
            self._levels[rule.resource, _spelling(rule.resource, rule.name), rule.prefix] = rule.level
        self._prefixes: dict[str, list[str]] = defaultdict(list)  # the longest first
        for resource, name, is_prefix in sorted(self._levels, key=lambda key: -len(key[1])):
            if is_prefix:
                self._prefixes[resource].append(name)
        self.fingerprint = hashlib.sha256(repr(sorted(self._levels.items())).encode()).hexdigest()[:32]

    def _level(self, resource: str, name: str) -> str:
        name = _spelling(resource, name)
        return self._levels.get((resource, name, False)) or self._level_by_prefix(resource, name)

    def _level_by_prefix(self, resource: str, name: str) -> str:
        for prefix in self._prefixes.get(resource, ()):
            if name.startswith(prefix):
                return self._levels[resource, prefix, True]
        return "deny"

    def _levels_under(self, resource: str, prefix: str) -> set[str]:
        """Every level that a name with this prefix can have."""
        prefix = _spelling(resource, prefix)
        within = (level for key, level in self._levels.items() if key[0] == resource and key[1].startswith(prefix))
        return {self._level_by_prefix(resource, prefix), *within}

    def may_read(self, resource: str, name: str = "") -> bool:
        return self._level(resource, name) in _READING

    def may_read_some(self, resource: str, under: str = "") -> bool:
        return not self._levels_under(resource, under).isdisjoint(_READING)

    def may_read_all(self, resource: str, under: str = "") -> bool:
        return self._levels_under(resource, under) <= _READING

    def may_write(self, resource: str, name: str = "") -> bool:
        return self._level(resource, name) == "write"

    def may_write_some(self, resource: str) -> bool:
        return "write" in self._levels_under(resource, "")

    def may_write_all(self, resource: str, under: str = "") -> bool:
        """What deleting a whole tree of keys needs."""
        return self._levels_under(resource, under) == {"write"}


def right(resource: str, level: str, name: str) -> str:
    """A right as messages name it: `service:write on "web"`."""
    return f"{resource}:{level} on {quoted(name)}"


def denial(resource: str, level: str, name: str) -> str:
    return f"Permission denied: the token lacks {right(resource, level, name)}"
