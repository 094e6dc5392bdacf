"""Asks before a change."""

import sys
from typing import Any

from trimtab_agent.system import rest_client
from trimtab_agent.terminal.answers import with_query
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.screen import printable, say


def agreed(route: str, arguments: dict[str, Any], question: str, *, always: bool = False) -> str:
    """Says what is at stake and, at a terminal, waits for a yes. Returns the route that acts on just that.

    With nothing at stake it asks only if `always`.
    """
    asked = rest_client.call(with_query(route, {"ask": "post", **arguments}), method="OPTIONS")[1]
    for stake in asked["stakes"]:
        say(stake)
    if always or asked["stakes"]:
        confirm(question)
    return with_query(route, {"seen": asked["seen"]})


def confirm(question: str) -> None:
    """At a terminal, waits for a yes."""
    if sys.stdin and sys.stdin.isatty():
        print(f"{printable(question)} [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise CommandFailed("Nothing was done.")
