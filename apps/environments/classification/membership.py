"""Keeps each host in the environment that classification gives it."""

from collections.abc import Iterable
from math import inf
from typing import Any

from django.db.models import F, OuterRef, QuerySet, Subquery, Value
from django.db.models.functions import Coalesce

from apps.agents.models import DEFAULT_ENVIRONMENT, Agent, Environment, Host
from apps.core import audit
from apps.core.actor import SYSTEM
from apps.core.changes import touch, writing
from apps.core.prepared import Prepared
from apps.environments.classification import departures
from apps.environments.classification.rules import Selector, Subject, Verdict, classify, flatten_facts, why_not_taken
from apps.environments.models import HostConfig, Rule, Setup
from apps.environments.runs import health, orders
from apps.environments.secrets import secret_paths
from apps.findings.observations import Deliberate

_all_rules = Prepared(lambda: Rule.objects.select_related("environment__setup"))
_one_host = Prepared(lambda key: _for_classifying(Host.objects.filter(pk=key)))


def explain(host: Host) -> Verdict:
    ((_, verdict),) = _classified(_one_host(host.pk))
    return verdict


def explain_name(name: str) -> Verdict:
    """For a Puppet node that may not be a host yet. Puppet's CA vouches for its name."""
    host = Host.objects.known_as(name)
    if host and (verdict := explain(host)).is_assigned:
        return verdict
    # An alias, or an agent that joins under this name, must not take the node out of its certname's rule.
    return classify(Subject(name, host.labels if host else {}, allowed_name=name), _rules(), DEFAULT_ENVIRONMENT)


def try_rule(rule: Rule) -> tuple[list[Host], list[str], dict[str, list[Host]]]:
    """Were it saved: the hosts that it selects, the moves, and by reason those that match and are not selected."""
    others = Rule.objects.exclude(pk=rule.pk).select_related("environment__setup")
    rules = sorted([*others, rule], key=lambda each: (inf if each.position is None else each.position, each.pk or inf))
    *earlier, selector = _rules(rules[: rules.index(rule) + 1])
    by_reason: dict[str, list[Host]] = {}
    for host, subject in _subjects(_for_classifying(Host.objects.in_service()), [*earlier, selector]):
        if (why := why_not_taken(subject, selector, earlier)) is not None:
            by_reason.setdefault(why, []).append(host)
    return by_reason.pop("", []), moves_under(rules), by_reason


def moves_under(rules: Iterable[Rule]) -> list[str]:
    """What would change with these rules, in this order."""
    return [
        f"{host} from {host.environment} to {verdict.environment}"
        for host, verdict in _classified(_for_classifying(Host.objects.in_service()), rules)
        if verdict.environment != host.environment.name
    ]


@writing()
def place(hosts: QuerySet[Host]) -> None:
    """Also orders a run on each whose environment or labels have changed, for whatever reason."""
    _place(_for_classifying(hosts.filter(retired_at=None)))


@writing()
def place_one(host_id: int) -> None:
    _place(host for host in _one_host(host_id) if not host.retired_at)


def is_placed(host_id: int) -> bool:
    """Whether `place_one` would change nothing."""
    return not any(
        verdict.environment != host.environment.name or _is_stirred(host)
        for host, verdict in _classified(_one_host(host_id))
    )


def _basis(host: Host) -> list[object]:
    return [host.environment_id, host.labels]


def _is_stirred(host: Host) -> bool:
    return hasattr(host, "config") and host.config.basis != _basis(host)


def _place(hosts: Iterable[Host]) -> None:
    stirred = []
    for host, verdict in _classified(hosts):
        if verdict.environment != host.environment.name:
            change = {"from": host.environment.name, "to": verdict.environment}
            host.environment = Environment.objects.get_or_create(name=verdict.environment)[0]
            host.save(update_fields=["environment"])
            touch(host.topic)
            audit.record(SYSTEM, "host.classify", host, host=host.name, environment=change, why=verdict.why)
        if _is_stirred(host):
            HostConfig.objects.filter(pk=host.pk).update(basis=_basis(host))
            stirred.append(host.pk)
            if not host.config.basis:
                secret_paths.inherit(host.config)
            elif host.config.basis[0] != host.environment_id:
                departures.note_move(host.config, host.config.basis[1])
            if host.config.last_run_id and not host.environment.rollouts.exists():
                _stop_judging(host)
    orders.order_runs(stirred)


def _stop_judging(host: Host) -> None:
    """No run will come to clear what its last one opened."""
    HostConfig.objects.filter(pk=host.pk).update(judged_from=F("last_run"), overdue=False)
    health.report_on(HostConfig.of(host), Deliberate(f"It moved to {host.environment}, which has no revision."))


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
        for rule in (_all_rules() if rules is None else rules)
    ]


def _for_classifying(hosts: QuerySet[Host]) -> QuerySet[Host]:
    own_agent = Agent.objects.filter(host=OuterRef("pk"), kind=Agent.Kind.TRIMTAB).order_by("-enrolled_at")
    allowed = Subquery(own_agent.values_list(Coalesce("join_token__name", Value("")))[:1])
    return hosts.select_related("environment", "config").annotate(allowed=allowed)


def _classified(hosts: Iterable[Any], under: Iterable[Rule] | None = None) -> Iterable[tuple[Host, Verdict]]:
    rules = _rules(under)
    return ((host, classify(subject, rules, DEFAULT_ENVIRONMENT)) for host, subject in _subjects(hosts, rules))


def _subjects(hosts: Iterable[Any], rules: list[Selector]) -> Iterable[tuple[Host, Subject]]:
    on_facts = any(rule.facts for rule in rules)
    for host in hosts:
        facts = flatten_facts(host.config.facts) if on_facts and hasattr(host, "config") else ()
        pin = host.environment.name if host.pinned else None
        allowed = host.name if host.allowed is None else host.allowed  # with no join token, a watched tool named it
        yield host, Subject(host.name, host.labels, facts, allowed, pin)
