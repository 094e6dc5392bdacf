"""What every page's frame needs."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.utils import timezone

from apps.agents.models import Environment
from apps.alerts.health import why_alerts_are_stuck
from apps.alerts.models import Route
from apps.core import sight
from apps.core.actor import Role, actor_of
from apps.core.extensions import app_hooks
from apps.findings.models import Silence
from apps.hypervisors.models import Hypervisor
from apps.operations.notices import restore_hold

_NAVIGATION: dict[str, Sequence[tuple[str, str, str]]] = {
    "": [("overview", "Overview", Role.VIEWER), ("findings", "Findings", Role.VIEWER)],
    "Fleet": [
        ("hosts", "Hosts", Role.VIEWER),
        ("agents", "Agents", Role.VIEWER),
        ("join-tokens", "Join tokens", Role.ADMIN),
    ],
    "Catalog": [
        ("services", "Services", Role.VIEWER),
        ("check-changes", "Check history", Role.VIEWER),
        ("rulings", "Rulings", Role.VIEWER),
    ],
    "Configuration": [
        ("environments", "Environments", Role.VIEWER),
        ("rules", "Rules", Role.VIEWER),
        ("runs", "Runs", Role.VIEWER),
        ("facts", "Facts", Role.VIEWER),
    ],
    "Compute": [
        ("hypervisors", "Hypervisors", Role.VIEWER),
        ("instances", "Instances", Role.TENANT),
        ("images", "Images", Role.TENANT),
        ("tenants", "Tenants", Role.TENANT),
    ],
    "Existing tools": [entry for hooks in app_hooks() for entry in hooks.navigation],
    "Alerts": [
        ("routes", "Routes", Role.VIEWER),
        ("deliveries", "Deliveries", Role.VIEWER),
        ("silences", "Silences", Role.VIEWER),
    ],
    "Access": [
        ("users", "Users", Role.ADMIN),
        ("tokens", "Tokens", Role.ADMIN),
        ("policies", "Policies", Role.ADMIN),
        ("audit", "Audit log", Role.OPERATOR),
    ],
    "Server": [("system", "System", Role.VIEWER)],
}


def frame(request: HttpRequest) -> dict[str, Any]:
    """The functions are called only by templates that show their result."""
    actor = actor_of(request)
    navigation = {
        heading: [(name, label) for name, label, role in entries if actor.has(role)]
        for heading, entries in _NAVIGATION.items()
    }
    return {
        "actor": actor,
        "navigation": [(heading, entries) for heading, entries in navigation.items() if entries],
        "public_url": settings.PUBLIC_URL,
        "alert_trouble": why_alerts_are_stuck,
        "unknown_environments": _unknown_environments,
        "has_simulated_hypervisors": Hypervisor.objects.simulated().exists,
        "restore_hold": restore_hold,
        "cannot_tell": cache(sight.why_blind),
    }


def _unknown_environments() -> list[tuple[str, str]]:
    """A route or silence may be set before its environment exists, but one with a typo would never match."""
    silences = Silence.objects.filter(ends_at__gt=timezone.now()).exclude(environment="")
    named = [
        (f"The alert route {route}", name)
        for route in Route.objects.filter(enabled=True)
        for name in route.environments
    ]
    named += [("A silence", silence.environment) for silence in silences]
    existing = set(Environment.objects.filter(name__in=[name for _, name in named]).values_list("name", flat=True))
    return sorted({(who, name) for who, name in named if name not in existing})
