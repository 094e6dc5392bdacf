"""What a policy, an identity or a templated policy grants in this datacenter.

The last two are kept as one word each: `web`, `web:dc1` for one datacenter only, or `builtin/service=web`.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from django.conf import settings
from django.core.exceptions import ValidationError

from trimtab_agent.shared.acl import Rule, idle_rules, parse_policy, service_identity
from trimtab_agent.shared.text import quoted

MOST_ENTRIES = 256
_NAME = re.compile(r"[a-z0-9]([a-z0-9_-]{0,254}[a-z0-9])?")
_NAME_RULE = "up to 256 lower-case letters and digits, with dashes and underscores between them"
_NODE_NAME = re.compile(r"[a-z0-9]([a-z0-9._-]{0,254}[a-z0-9])?")  # hosts' names have dots, which Consul refuses
_DATACENTER = re.compile(r"[A-Za-z0-9_-]{1,64}")
_SERVICE, _NODE = "builtin/service", "builtin/node"
_ALL_SERVICES, _ALL_NODES = Rule("service", "", True, "read"), Rule("node", "", True, "read")
_FOR_NOMAD = (Rule("agent", "", True, "read"), _ALL_NODES, Rule("service", "", True, "write"))
_TEMPLATES: dict[str, Sequence[Rule]] = {
    _SERVICE: service_identity("{name}"),
    _NODE: (Rule("node", "{name}", False, "write"), _ALL_SERVICES),
    "builtin/api-gateway": (Rule("service", "{name}", False, "write"), _ALL_SERVICES, _ALL_NODES),
    "builtin/dns": (_ALL_SERVICES, _ALL_NODES),
    "builtin/nomad-client": (*_FOR_NOMAD, Rule("key", "", True, "read")),
    "builtin/nomad-server": (*_FOR_NOMAD, Rule("acl", "", False, "write")),
}


class Entry(NamedTuple):
    """One word of such a list."""

    subject: str  # a service, a host or a template
    variable: str = ""  # the name that a template is filled in with
    datacenter: str = ""

    @classmethod
    def read(cls, word: str) -> "Entry":
        rest, _, datacenter = word.partition(":")
        subject, _, variable = rest.partition("=")
        return cls(subject, variable, datacenter)

    def __str__(self) -> str:
        return self.subject + (self.variable and f"={self.variable}") + (self.datacenter and f":{self.datacenter}")


@lru_cache(maxsize=256)  # each registration reads its token's policies, under the write lock
def _rules_in(text: str) -> tuple[Rule, ...]:
    return tuple(parse_policy(text))


def _count_here(datacenters: Sequence[str]) -> bool:
    return not datacenters or settings.DATACENTER in datacenters


def of_policy(text: str, datacenters: Sequence[str]) -> tuple[Rule, ...]:
    return _rules_in(text) if _count_here(datacenters) else ()


def idle_parts(text: str, datacenters: Sequence[str]) -> list[str]:
    if not _count_here(datacenters):
        return [f"Every rule: the policy is for {', '.join(datacenters)}, and this is {settings.DATACENTER}."]
    return [f"{rule.written}: {rule.why}." for rule in idle_rules(text)]


def of_identities(services: Iterable[str], nodes: Iterable[str], templates: Iterable[str]) -> list[Rule]:
    filled_in = [
        *((_SERVICE, entry.subject) for entry in _here(services)),
        *((_NODE, entry.subject) for entry in _here(nodes)),
        *((entry.subject, entry.variable) for entry in _here(templates)),
    ]
    return [
        Rule(rule.resource, rule.name.format(name=name), rule.prefix, rule.level)
        for template, name in filled_in
        for rule in _TEMPLATES[template]
    ]


def _here(words: Iterable[str]) -> list[Entry]:
    return [entry for entry in map(Entry.read, words) if entry.datacenter in ("", settings.DATACENTER)]


def validate_datacenters(names: object) -> None:
    for name in _words(names):
        if not _DATACENTER.fullmatch(name):
            raise ValidationError(f"{quoted(name)} cannot be a datacenter's name.")


def validate_service_identities(words: object) -> None:
    _validate(words, _service_fault)


def validate_node_identities(words: object) -> None:
    _validate(words, _node_fault)


def validate_templated_policies(words: object) -> None:
    _validate(words, _template_fault)


def _words(words: object) -> list[str]:
    if not isinstance(words, list) or len(words) > MOST_ENTRIES or not all(isinstance(word, str) for word in words):
        raise ValidationError(f"Give a list of up to {MOST_ENTRIES} names.")
    return words


def _validate(words: object, fault_of: Callable[[Entry], str]) -> None:
    for word in _words(words):
        entry = Entry.read(word)
        if fault := fault_of(entry) or ("ends too early" if str(entry) != word else ""):
            raise ValidationError(f"{quoted(word)} {fault}.")
        if entry.datacenter:
            validate_datacenters([entry.datacenter])


def _service_fault(entry: Entry) -> str:
    return "" if _NAME.fullmatch(entry.subject) and not entry.variable else f"must be {_NAME_RULE}"


def _node_fault(entry: Entry) -> str:
    if entry.variable or not _NODE_NAME.fullmatch(entry.subject):
        return "must name a host, in lower case"
    return "" if entry.datacenter else f"needs its datacenter, as in {entry.subject}:{settings.DATACENTER}"


def _template_fault(entry: Entry) -> str:
    if entry.subject not in _TEMPLATES:
        return f"is not one of {', '.join(_TEMPLATES)}"
    if not any(rule.name for rule in _TEMPLATES[entry.subject]):
        return "takes no name" if entry.variable else ""
    is_named = (_NODE_NAME if entry.subject == _NODE else _NAME).fullmatch(entry.variable)
    return "" if is_named else f"needs a name of {_NAME_RULE}, as in {entry.subject}=web"
