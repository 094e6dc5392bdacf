"""Decides which environment a host is in, and says why."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

LONGEST_FACT_NAME = 256
LONGEST_FACT_VALUE = 1024


@dataclass(frozen=True)
class HostProfile:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    facts: Sequence[tuple[str, str]] = ()
    allowed_name: str = ""  # the name or pattern that its join token was limited to
    pin: str | None = None


@dataclass(frozen=True)
class Selector:
    """A rule."""

    title: str
    environment: str
    is_open: bool  # the environment takes a host on its own word
    name: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class EnvironmentChoice:
    environment: str
    why: str
    passed_over: tuple[str, ...] = ()
    is_assigned: bool = True  # by a pin or a rule, rather than left in the default


def classify(host: HostProfile, rules: Sequence[Selector], default: str) -> EnvironmentChoice:
    if host.pin is not None:
        return EnvironmentChoice(host.pin, "It is pinned there, by a person or by its join token.")
    passed_over: list[str] = []
    for rule in rules:
        if not (objection := _mismatch(host, rule) or _distrust(host, rule)):
            return EnvironmentChoice(
                rule.environment, f"Rule {rule.title} is the first that selects it.", tuple(passed_over)
            )
        passed_over.append(f"Rule {rule.title}: {objection}.")
    return EnvironmentChoice(default, "Nothing pins it, and no rule selects it.", tuple(passed_over), is_assigned=False)


def why_not_taken(host: HostProfile, rule: Selector, earlier: Sequence[Selector]) -> str | None:
    """None if the host does not match the rule at all, and empty if the rule takes it."""
    if _mismatch(host, rule):
        return None
    if host.pin is not None:
        return "are pinned"
    if any(not (_mismatch(host, each) or _distrust(host, each)) for each in earlier):
        return "an earlier rule selects"
    return _distrust(host, rule) and f"only on their own word, and {rule.environment} is not open to claims"


def _matches(text: str, pattern: str) -> bool:
    return fnmatchcase(text.lower(), pattern.lower())


def _mismatch(host: HostProfile, rule: Selector) -> str:
    if rule.name and not _matches(host.name, rule.name):
        return f"its name does not match {rule.name}"
    for key, value in rule.labels.items():
        if host.labels.get(key) != value:
            return f"it lacks the label {key}={value}"
    for key, pattern in rule.facts.items():
        if not any(name == key and _matches(value, pattern) for name, value in host.facts):
            return f"its fact {key} does not match {pattern}"
    return ""


def _distrust(host: HostProfile, rule: Selector) -> str:
    if rule.is_open:
        return ""
    if rule.facts:
        return f"the host matches, but facts are its own word, and {rule.environment} is not open to claims"
    # The name is vouched for if the token allowed no name that the rule would not match.
    if rule.name and host.allowed_name.lower() not in (host.name.lower(), rule.name.lower()):
        return (
            f"the host matches, but its join token did not fix its name, and {rule.environment} is not open to claims"
        )
    return ""


def flatten_facts(facts: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Facts as rules and the search see them: dotted names, and text. A list gives its name several values."""
    leaves = _walk(facts, "")
    return sorted({(name, value[:LONGEST_FACT_VALUE]) for name, value in leaves if len(name) <= LONGEST_FACT_NAME})


def _walk(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _walk(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for item in value:
            yield from _walk(item, name)
    else:
        yield name, value if isinstance(value, str) else json.dumps(value)
