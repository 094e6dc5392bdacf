"""The console's places, and the tabs inside each. A page names its tab in `section`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from apps.core.actor import Actor, Role
from apps.core.extensions import app_hooks


class Tab(NamedTuple):
    name: str  # of its URL
    label: str
    role: str = Role.VIEWER


@dataclass(frozen=True)
class Place:
    """Its entry in the menu leads to its first tab."""

    label: str
    icon: str  # a path in a square of 16
    tabs: Sequence[Tab]

    @property
    def sections(self) -> list[str]:
        return [tab.name for tab in self.tabs]


PLACES = (
    Place("Overview", "M2 2h5v7H2zM9.5 2H14v4H9.5zM2 11.5h5V14H2zM9.5 8.5H14V14H9.5z", [Tab("overview", "Overview")]),
    Place(
        "Findings",
        "M8 1.5 14.5 8 8 14.5 1.5 8zM8 5.2v3.3M8 10.7v.1",
        [Tab("findings", "Findings"), Tab("silences", "Silences")],
    ),
    Place(
        "Hosts",
        "M2 2.5h12v4.5H2zM2 9h12v4.5H2zM4.5 4.75h.1M4.5 11.25h.1",
        [
            Tab("hosts", "Hosts"),
            Tab("agents", "Agents"),
            Tab("facts", "Facts"),
            Tab("join-tokens", "Join tokens", Role.ADMIN),
        ],
    ),
    Place(
        "Services",
        "M1.5 8.5h3l2-5.5 3 10 2-4.5h3",
        [
            Tab("services", "Services"),
            Tab("external-nodes", "External nodes"),
            Tab("check-changes", "Check history"),
            Tab("rulings", "Rulings"),
        ],
    ),
    Place(
        "Keys",
        "M1.5 10.5a3 3 0 1 0 6 0 3 3 0 1 0-6 0M6.7 8.3 13 2M11 4l2.5 2.5",
        [Tab("keys", "Keys"), Tab("locks", "Locks"), Tab("sessions", "Sessions")],
    ),
    Place(
        "Configuration",
        "M3.5 1.5h6l3 3v10h-9zM6 8h4M6 11h4",
        [
            Tab("environments", "Environments"),
            Tab("rollouts", "Rollouts"),
            Tab("runs", "Runs"),
            Tab("configured-hosts", "Configured hosts"),
            Tab("rules", "Rules"),
        ],
    ),
    Place(
        "Compute",
        "M8 1.5 14 4.7v6.6L8 14.5 2 11.3V4.7zM2 4.7 8 8l6-3.3M8 8v6.5",
        [
            Tab("hypervisors", "Hypervisors"),
            Tab("instances", "Instances", Role.TENANT),
            Tab("images", "Images", Role.TENANT),
            Tab("tenants", "Tenants", Role.TENANT),
            Tab("scheduler-settings", "Scheduler", Role.ADMIN),
        ],
    ),
    Place(
        "Existing tools",
        "M1.5 8Q8-.5 14.5 8 8 16.5 1.5 8zM6.3 8a1.7 1.7 0 1 0 3.4 0 1.7 1.7 0 1 0-3.4 0",
        [Tab(*entry) for hooks in app_hooks() for entry in hooks.navigation],
    ),
    Place(
        "Alerts",
        "M2.5 11.5 4 9V6a4 4 0 0 1 8 0v3l1.5 2.5zM6.5 14h3",
        [Tab("routes", "Routes"), Tab("deliveries", "Deliveries")],
    ),
    Place(
        "Server",
        "M2 4.5h12M2 11.5h12M5.5 2.5v4M10.5 9.5v4",
        [
            Tab("system", "System"),
            Tab("audit", "Audit log", Role.OPERATOR),
            Tab("users", "Users", Role.ADMIN),
            Tab("tokens", "Tokens", Role.ADMIN),
            Tab("policies", "Policies", Role.ADMIN),
            Tab("acl-roles", "ACL roles", Role.ADMIN),
        ],
    ),
)


def places_of(actor: Actor) -> list[Place]:
    """With only the tabs that the role may open."""
    places = (replace(place, tabs=[tab for tab in place.tabs if actor.has(tab.role)]) for place in PLACES)
    return [place for place in places if place.tabs]


def tabs_named(text: str, actor: Actor) -> list[tuple[Place, Tab]]:
    """For someone who knows what a page is called, but not which place has it."""
    words = text.casefold().split()
    named = {f"{place.label} {tab.label}".casefold(): (place, tab) for place in places_of(actor) for tab in place.tabs}
    return [found for name, found in named.items() if all(word in name for word in words)]
