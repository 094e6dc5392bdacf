"""`trimtab secret`: sets, lists and deletes an environment's secrets."""

import argparse
import getpass
import json
import sys
from typing import Any
from urllib.parse import quote

from trimtab_agent.shared.manifest.secrets import KEY, KEY_RULE, LARGEST_SECRET, as_typed
from trimtab_agent.system import rest_client
from trimtab_agent.terminal import env
from trimtab_agent.terminal.asking import agreed
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.screen import printable, reporting, say


def run(arguments: argparse.Namespace) -> int:
    """Returns the exit status."""
    with reporting(arguments.json) as report:
        return _act(arguments, report)


def _act(arguments: argparse.Namespace, report: dict[str, Any]) -> int:
    route = f"environments/{quote(arguments.name, safe='')}/secrets/"
    if arguments.action == "list":
        report["secrets"] = rest_client.call(f"{route}?page_size=1000")[1]["results"]
        for each in () if arguments.json else report["secrets"]:
            print(each["key"], each["updated_at"], printable(each["updated_by"]), sep="\t")
        return 0
    key = arguments.key
    if not KEY.fullmatch(key):  # KEY=value would be in the address, and so in a log
        raise CommandFailed(f"A key is {KEY_RULE}. The value comes from standard input.")
    if arguments.action == "delete":
        rest_client.call(agreed(f"{route}{key}/", {"ask": "delete"}, f"Delete {key}?"), method="DELETE")
        report["deleted"] = key
        say(f"Deleted {key} in {arguments.name}.")
        return 0
    answer = rest_client.call(f"{route}{key}/", json.dumps({"value": _value(key)}).encode(), method="PUT")[1]
    report |= {"secret": answer, "verdict": None}
    say(f"Set {key} in {arguments.name}. {answer['outcome']}")
    if not (arguments.wait or arguments.timeout):
        return 0
    if answer["held_back"]:
        return env.NOT_COMPLETED
    return env.follow(answer["rollout"], arguments.timeout, report) if answer["rollout"] else 0


def _value(key: str) -> str:
    if sys.stdin.isatty():
        try:
            return getpass.getpass(f"Value of {key} (one line): ")
        except EOFError:
            raise CommandFailed("No value was given.") from None
    raw = sys.stdin.buffer.read(2 * LARGEST_SECRET + 1)  # line ends may take two bytes each
    if len(raw) > 2 * LARGEST_SECRET:
        raise CommandFailed(f"The value is larger than {LARGEST_SECRET // 1024} KiB.")
    try:
        return as_typed(raw.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise CommandFailed("The value is not UTF-8 text. Save it as UTF-8, or encode binary data in base64.") from None
