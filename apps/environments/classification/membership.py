"""Keeps each host in the environment that classification gives it."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from math import inf
from typing import Any

from django.db.models import F, OuterRef, QuerySet, Subquery, Value
from django.db.models.functions import Coalesce

from apps.agents.models import DEFAULT_ENVIRONMENT, HOST_TOPIC, Agent, Environment, Host
from apps.core import audit, clocks
from apps.core.actor import SYSTEM
from apps.core.batches import batches
from apps.core.changes import following, touch, writing
from apps.environments.classification import departures
from apps.environments.classification.rules import (
    EnvironmentChoice,
    HostProfile,
    Selector,
    classify,
    flatten_facts,
    why_not_taken,
)
from apps.environments.models import RULES_TOPIC, HostConfig, Rule, Setup
from apps.environments.runs import health, orders
from apps.environments.secrets import secret_paths
from apps.findings.observations import Deliberate

HOSTS_AT_ONCE = 25  # in one write; a move takes a dozen queries
_held: ContextVar[set[int]] = ContextVar("held")


def explain(host: Host) -> EnvironmentChoice:
    ((_, choice),) = _classified(_for_classifying(Host.objects.filter(pk=host.pk)))
    return choice


def explain_name(name: str) -> EnvironmentChoice:
    """For a Puppet node that may not be a host yet. Puppet's CA vouches for its name."""
    host = Host.objects.known_as(name)
    if host and (choice := explain(host)).is_assigned:
        return choice
    # An alias, or an agent that joins under this name, must not take the node out of its certname's rule.
    return classify(HostProfile(name, host.labels if host else {}, allowed_name=name), _rules(), DEFAULT_ENVIRONMENT)


def try_rule(rule: Rule) -> tuple[list[Host], list[str], dict[str, list[Host]]]:
    """Were it saved: the hosts that it selects, the moves, and by reason those that match and are not selected."""
    others = Rule.objects.exclude(pk=rule.pk).select_related("environment__setup")
    rules = sorted([*others, rule], key=lambda each: (inf if each.position is None else each.position, each.pk or inf))
    *earlier, selector = _rules(rules[: rules.index(rule) + 1])
    by_reason: dict[str, list[Host]] = {}
    for host, profile in _profiles(_for_classifying(Host.objects.in_service()), [*earlier, selector]):
        if (why := why_not_taken(profile, selector, earlier)) is not None:
            by_reason.setdefault(why, []).append(host)
    return by_reason.pop("", []), moves_under(rules), by_reason


def moves_under(rules: Iterable[Rule]) -> list[str]:
    """What would change with these rules, in this order."""
    return [
        f"{host} from {host.environment} to {choice.environment}"
        for host, choice in _classified(_for_classifying(Host.objects.in_service()), rules)
        if choice.environment != host.environment.name
    ]


def follow_changes() -> None:
    """Joins, pins, labels and retirements happen in an app that knows nothing of rules."""
    with following("classification", HOST_TOPIC) as hosts:
        for keys in batches(hosts, HOSTS_AT_ONCE):
            _follow_hosts(keys)
    with following("classification rules", RULES_TOPIC) as changed:
        unpinned = Host.objects.filter(pinned=False)
        for keys in batches(_out_of_date(unpinned) if changed else [], HOSTS_AT_ONCE):
            reclassify(Host.objects.filter(pk__in=keys))


@writing()
def _follow_hosts(keys: list[int]) -> None:
    reclassify(Host.objects.filter(pk__in=keys))
    configs = HostConfig.objects.filter(pk__in=keys)
    configs.update(awaited_from=clocks.listened())  # one that is back from silence has missed nothing
    for config in configs.exclude(host__retired_at=None):
        health.report_findings(config)


def apply_rules(environment_id: int) -> None:
    """Within the write that changes them. That moves the first hosts, and `follow_changes` the rest."""
    touch(f"{RULES_TOPIC}{environment_id}")
    if (held := _held.get(None)) is None:
        _move_first_hosts()
    else:
        held.add(environment_id)


@contextlib.contextmanager
def holding_moves() -> Iterator[set[int]]:
    """Within a write that changes several rules, so that no host follows a half-made list of them.

    Gives the environments whose rules have changed so far.
    """
    held: set[int] = set()
    entered = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(entered)
    if held:
        _move_first_hosts()


def _move_first_hosts() -> None:
    first = Host.objects.in_service().filter(pinned=False).values("pk")[:HOSTS_AT_ONCE]
    reclassify(Host.objects.filter(pk__in=first))


def is_up_to_date(host: Host) -> bool:
    return not (_has_new_basis(host) if host.pinned else _out_of_date(Host.objects.filter(pk=host.pk)))


def _out_of_date(hosts: QuerySet[Host]) -> list[int]:
    """Those that `reclassify` would change."""
    return [
        host.pk
        for host, choice in _classified(_for_classifying(hosts.filter(retired_at=None)))
        if choice.environment != host.environment.name or _has_new_basis(host)
    ]


def _basis(host: Host) -> list[object]:
    return [host.environment_id, host.labels]


def _has_new_basis(host: Host) -> bool:
    return hasattr(host, "config") and host.config.basis != _basis(host)


@writing()
def reclassify(hosts: QuerySet[Host]) -> None:
    """Also orders a run on each whose environment or labels have changed, for whatever reason."""
    to_run = []
    for host, choice in _classified(_for_classifying(hosts.filter(retired_at=None))):
        if choice.environment != host.environment.name:
            change = {"from": host.environment.name, "to": choice.environment}
            host.environment = Environment.objects.get_or_create(name=choice.environment)[0]
            host.save(update_fields=["environment"])
            touch(host.topic)
            audit.record(SYSTEM, "host.classify", host, host=host.name, environment=change, why=choice.why)
        if _has_new_basis(host):
            HostConfig.objects.filter(pk=host.pk).update(basis=_basis(host))
            to_run.append(host.pk)
            if not host.config.basis:
                secret_paths.inherit(host.config)
            elif host.config.basis[0] != host.environment_id:
                departures.note_move(host.config, host.config.basis[1])
            if host.config.last_run_id and not host.environment.rollouts.exists():
                _resolve_run_findings(host)
    orders.order_runs(to_run)


def _resolve_run_findings(host: Host) -> None:
    """No run will come to clear what its last one opened."""
    HostConfig.objects.filter(pk=host.pk).update(judged_from=F("last_run"), overdue=False)
    health.report_findings(HostConfig.of(host), Deliberate(f"It moved to {host.environment}, which has no revision."))


def _rules(rules: Iterable[Rule] | None = None) -> list[Selector]:
    return [
        Selector(
            str(rule),
            rule.environment.name,
            Setup.of(rule.environment).open_to_claims,
            rule.name,
            rule.labels,
            rule.facts,
        )
        for rule in (Rule.objects.select_related("environment__setup") if rules is None else rules)
    ]


def _for_classifying(hosts: QuerySet[Host]) -> QuerySet[Host]:
    own_agent = Agent.objects.filter(host=OuterRef("pk"), kind=Agent.Kind.TRIMTAB).order_by("-enrolled_at")
    allowed = Subquery(own_agent.values_list(Coalesce("join_token__name", Value("")))[:1])
    return hosts.select_related("environment", "config").annotate(allowed=allowed)


def _classified(hosts: Iterable[Any], under: Iterable[Rule] | None = None) -> Iterable[tuple[Host, EnvironmentChoice]]:
    rules = _rules(under)
    return ((host, classify(profile, rules, DEFAULT_ENVIRONMENT)) for host, profile in _profiles(hosts, rules))


def _profiles(hosts: Iterable[Any], rules: list[Selector]) -> Iterable[tuple[Host, HostProfile]]:
    on_facts = any(rule.facts for rule in rules)
    for host in hosts:
        facts = flatten_facts(host.config.facts) if on_facts and hasattr(host, "config") else ()
        pin = host.environment.name if host.pinned else None
        allowed = host.name if host.allowed is None else host.allowed  # with no join token, a watched tool named it
        yield host, HostProfile(host.name, host.labels, facts, allowed, pin)
