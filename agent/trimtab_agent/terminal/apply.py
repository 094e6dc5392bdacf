"""`trimtab apply`: sends a file of settings, with the variables that it names, and prints what changes."""

import argparse
import difflib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trimtab_agent.shared.manifest.includes import decode
from trimtab_agent.shared.manifest.problems import Problem
from trimtab_agent.shared.settings_file import LARGEST_FILE, TOO_LARGE, VARIABLE
from trimtab_agent.shared.text import is_storable, storable
from trimtab_agent.system import rest_client
from trimtab_agent.terminal.asking import confirm
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.plan import CHANGES, NO_CHANGE
from trimtab_agent.terminal.screen import reporting, say

_SIGNS = {"add": "+", "change": "~", "delete": "-"}


def run(arguments: argparse.Namespace) -> int:
    """Returns the exit status."""
    with reporting(arguments.json) as report:
        report |= _apply(_order(arguments.file) | {"prune": arguments.prune}, arguments.plan)
    return CHANGES if arguments.plan and report["changes"] else NO_CHANGE


def _apply(order: dict[str, Any], is_plan: bool) -> dict[str, Any]:
    asks_first = order["prune"] and not is_plan
    outcome = _send(order | {"plan": is_plan or asks_first})
    for line in _lines(outcome):
        say(line)
    if asks_first and outcome["changes"]:
        confirm("Apply this?")
        outcome = _send(order | {"seen": outcome["seen"]})
    say(outcome["summary"])
    return outcome


def _send(order: dict[str, Any]) -> dict[str, Any]:
    try:
        return rest_client.call("settings/apply/", json.dumps(order).encode())[1]
    except rest_client.ServerAway as error:
        if order.get("plan"):
            raise
        raise CommandFailed(f"{error}\nThe file was applied whole or not at all. `--plan` tells which.") from None


def _order(path: str) -> dict[str, Any]:
    name = "(standard input)" if path == "-" else storable(path)
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            raw = file.read(2 * LARGEST_FILE + 3)  # UTF-16 takes twice as much, and its mark
        if len(raw) > 2 * LARGEST_FILE + 2 or len((text := decode(raw)).encode()) > LARGEST_FILE:
            raise Problem(1, TOO_LARGE)
    except OSError as error:
        raise CommandFailed(f"Cannot read {name}: {error.strerror}.") from None
    except Problem as problem:
        raise CommandFailed(f"{name}:{problem.line}: {problem.message}") from None
    variables = {each: os.environ[each] for each in VARIABLE.findall(text) if each in os.environ}
    if broken := [each for each, value in variables.items() if not is_storable(value)]:
        raise CommandFailed(f"{broken[0]} is not UTF-8 text.")
    return {"file": name, "text": text, "variables": variables}


def _lines(outcome: dict[str, Any]) -> Iterator[str]:
    for change in outcome["changes"]:
        yield f"{_SIGNS[change['action']]} {'/'.join(filter(None, (change['section'], change['name'])))}"
        for difference in change["differences"]:
            yield from (f"    {line}" for line in _difference(difference, change["action"] == "add"))
    yield from outcome["stakes"]
    yield from (f"Note: {note}" for note in outcome["notes"])


def _difference(difference: dict[str, Any], is_new: bool) -> Iterator[str]:
    key, before, after = difference["key"], difference["before"], difference["after"]
    if difference["hidden"]:
        yield f"{key}: {difference['hidden']}"
    elif isinstance(before, str) and isinstance(after, str) and "\n" in before + after:
        lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=1, lineterm=""))[3:]
        yield f"{key}:" if lines else f"{key}: only line ends differ"
        yield from (f"  {line.expandtabs()}" for line in lines)
    else:
        was, now = (json.dumps(value, ensure_ascii=False) for value in (before, after))
        yield f"{key}: {now}" if is_new else f"{key}: {was} -> {now}"
