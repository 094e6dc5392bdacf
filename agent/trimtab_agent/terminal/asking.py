"""Asks before a change."""

import sys
from typing import Any
from urllib.parse import urlencode

from trimtab_agent.system import rest_client
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.screen import say


def agreed(route: str, arguments: dict[str, Any], question: str) -> str:
    """Says what is at stake and, at a terminal, waits for a yes. Returns the route that acts on just that."""
    asked = rest_client.call(f"{route}?{urlencode({'ask': 'post', **arguments})}", method="OPTIONS")[1]
    for stake in asked["stakes"]:
        say(stake)
    if asked["stakes"]:
        confirm(question)
    return f"{route}?seen={asked['seen']}"


def confirm(question: str) -> None:
    """At a terminal, waits for a yes."""
    if sys.stdin and sys.stdin.isatty():
        print(f"{question} [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise CommandFailed("Nothing was done.")
