"""How an app adds to the gateway, the console's shared pages and the apps beneath it, none of which need name it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Literal, NamedTuple

from django.conf import settings

from apps.core.timeline.entries import Strand, Subject


class LargeBody(NamedTuple):
    """A route whose body the gateway streams to Django."""

    route: str  # a regular expression for "METHOD /path"
    pool: str = "uploads"  # of threads; a request holds one for as long as it lasts
    limit: int | None = None  # None leaves it to the view


class HostCard(NamedTuple):
    after: Literal["runs", "about", "environment"]  # one of the host page's own cards
    template: str
    summary: object  # for the template, under this name


class FindingDetails(NamedTuple):
    """What only some may see of a finding. The API gives the data, and the template has it as `details`."""

    template: str
    data: dict[str, Any]


@dataclass(frozen=True)
class Hooks:
    large_bodies: Sequence[LargeBody] = ()
    agent_section: type | None = None  # its part of their protocol: a subclass of `agents.sections.Section`
    consul_sections: Sequence[type] = ()  # its parts of /v1/: subclasses of `agents.consul_sections.ConsulSection`
    navigation: Sequence[tuple[str, str, str]] = ()  # tabs of "Existing tools": URL name, label and role
    host_cards: Callable[[Any], Iterable[HostCard]] = lambda _host: ()
    finding_details: Callable[[Any, Any], FindingDetails | None] = lambda _finding, _actor: None
    timeline: Callable[[Subject], Iterable[Strand]] = lambda _subject: ()
    # For a finding that names no host: the hosts on which to look for what changed before it.
    hosts_behind: Callable[[Any], Iterable[str]] = lambda _finding: ()
    hosts_in_maintenance: Callable[[], Iterable[str]] = lambda: ()  # by name; their findings send no alert
    # The name and the environment of each host in service that has all these labels.
    hosts_with_labels: Callable[[Mapping[str, str]], Iterable[tuple[str, str]]] = lambda _labels: ()
    # Why no host with these names may get its first agent, and be in this environment. Empty if one may.
    join_refusal: Callable[[Sequence[str], str], str] = lambda _names, _environment: ""
    tenant_holdings: Callable[[Any], dict[str, int]] = lambda _tenant: {}  # by noun; any keeps it from deletion
    # For the list of tenants: a cell for each tenant's key and quota field.
    tenant_use: Callable[[Sequence[Any]], Mapping[tuple[int, str], object]] = lambda _tenants: {}
    # By the start of a topic: what loads that slice of the catalog, from the rest of the topic.
    catalog_slices: Mapping[str, Callable[[str], Any]] = field(default_factory=dict)


def app_modules(name: str) -> list[ModuleType]:
    """From each of Trimtab's apps that has a module of this name, lowest app first."""
    paths = [f"{app}.{name}" for app in settings.INSTALLED_APPS if app.startswith("apps.")]
    return [import_module(path) for path in paths if find_spec(path)]


@cache
def app_hooks() -> list[Hooks]:
    return [module.hooks for module in app_modules("hooks")]
