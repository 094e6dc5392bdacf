"""What every page's frame needs."""

from functools import cache
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.utils import timezone

from apps.agents.models import Environment
from apps.alerts.health import why_alerts_are_stuck
from apps.alerts.models import Route
from apps.console.navigation import places_of
from apps.core import sight
from apps.core.actor import actor_of
from apps.findings.models import Silence
from apps.hypervisors.models import Hypervisor
from apps.operations.notices import restore_hold


def frame(request: HttpRequest) -> dict[str, Any]:
    """The functions are called only by templates that show their result."""
    actor = actor_of(request)
    return {
        "actor": actor,
        "places": places_of(actor),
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
