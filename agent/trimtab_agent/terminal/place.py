"""`trimtab place`: asks a server where an instance would go."""

import argparse
import json
from http import HTTPStatus
from typing import Any

from trimtab_agent.system import rest_client
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.screen import printable
from trimtab_agent.terminal.verbs import PLACE_NAMES

_PASSED_ON = ("image", "vcpus", "memory_mb", "disk_gb", "host")


def run(arguments: argparse.Namespace) -> int:
    """Returns the exit status: 0 if it would be built now."""
    if bad := [label for label in arguments.label if "=" not in label]:
        raise CommandFailed(f"--label {bad[0]} is not KEY=VALUE.")
    request = {name: value for name in (*_PASSED_ON, *PLACE_NAMES) if (value := getattr(arguments, name)) is not None}
    request["labels"] = dict(label.split("=", 1) for label in arguments.label)
    answer = _ask(request)
    print(json.dumps(answer, indent=2) if arguments.json else "\n".join(map(printable, _describe(answer))))
    return 0 if answer["outcome"] == "build" else 3


def _ask(request: dict[str, Any]) -> dict[str, Any]:
    try:
        return rest_client.call("instances/dry-run/", json.dumps(request).encode())[1]
    except rest_client.CallFailed as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
        # A sound request that a launch would refuse, as for its quota.
        return {"outcome": "refuse", "host": None, "reason": str(error), "decision": None, "why_not": None}


def _describe(answer: dict[str, Any]) -> list[str]:
    lines = [answer["reason"], *([answer["why_not"]["reason"]] if answer["why_not"] else [])]
    decision = answer["decision"] or {"winner": None, "rejected": []}
    if winner := decision["winner"]:
        candidates = [winner, *decision["runners_up"]]
        width = max(len(each["host"]) for each in candidates)
        lines += ["", " " * width + "".join(f"{name:>12}" for name in ("total", *winner["scores"]))]
        for each in candidates:
            figures = "".join(f"{score:12.2f}" for score in (each["total"], *each["scores"].values()))
            lines.append(f"{each['host']:{width}}{figures}  {' '.join(each['cautions'])}".rstrip())
    for each in decision["rejected"]:
        found = ", ".join(f"{host}: {has}" for host, has in each["available"].items())
        lines += ["", f"{each['count']} rejected by {each['rule']} (needed: {each['needed']})", f"  {found}"]
    return lines
