"""`trimtab env`: gives an environment a revision, and follows its rollout."""

import argparse
import base64
import json
import math
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.system import rest_client
from trimtab_agent.terminal import plan
from trimtab_agent.terminal.asking import agreed
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.screen import reporting, say

NOT_COMPLETED, UNPROVABLE, TIMED_OUT = 3, 4, 5
_STATUS_OF = {"proven": 0, "failed": NOT_COMPLETED, "unprovable": UNPROVABLE}
POLL_SECONDS, SECONDS_TO_ANSWER = 1.0, 30.0
SHORTEST_ID = 7
LONGEST_OUTAGE = 120.0  # a restart of the server is no reason to fail a deployment


def run(arguments: argparse.Namespace) -> int:
    """Returns the exit status."""
    if arguments.action == "plan":
        return plan.run(arguments.name, _files_in(arguments.folder, "planned"), arguments.json)
    with reporting(arguments.json) as report:
        return _roll_out(arguments, report)


def _roll_out(arguments: argparse.Namespace, report: dict[str, Any]) -> int:
    name = arguments.name
    environment = f"environments/{quote(name, safe='')}/"
    match arguments.action:
        case "push":
            route, body = (
                f"{environment}revisions/",
                {"files": _files_in(arguments.folder, "pushed"), "message": arguments.message},
            )
        case "promote":
            body = {"revision": arguments.revision}
            route = agreed(f"{environment}promote/", body, f"Roll it out to {name}?")
        case _:
            body, route = {}, f"{environment}rollback/"
            if arguments.leaving is not None:
                route += f"?about={_rollout_of(environment, arguments.leaving)}"
            route = agreed(route, {}, f"Roll {name} back?")
    status, rollout = rest_client.call(route, json.dumps(body).encode())
    report |= {"rollout": rollout, "is_new": status == 201, "verdict": None}
    say(f"{name} {'now' if status == 201 else 'already'} has revision {rollout['revision'][:12]}.")
    if unset := rollout["unset_secrets"]:
        say(f"It reads secrets that are not set in {name}, so runs will fail until you set {', '.join(unset)}.")
    if arguments.wait or arguments.timeout:
        return follow(rollout["id"], arguments.timeout, report)
    if rollout["state"] == "halted":
        say(f"Its rollout is halted. {rollout['reason']}")
        return NOT_COMPLETED
    say(rollout["reason"])
    return 0


def _rollout_of(environment: str, revision: str) -> int:
    now = rest_client.call(environment)[1]
    if len(revision) < SHORTEST_ID:
        raise CommandFailed(f"--from takes at least the first {SHORTEST_ID} characters of a revision's ID.")
    if not (present := now["revision"] or "none").startswith(revision):
        raise CommandFailed(f"The revision of {now['name']} is {present[:12]}, not {revision}. Nothing was done.")
    return now["rollout"]


def _files_in(folder: Path, done: str) -> dict[str, str]:
    # Imported here, since a rollback should not wait for Jinja and YAML to load.
    from trimtab_agent.shared.manifest.reader import read_site
    from trimtab_agent.system.site_folder import as_on_disk, read_folder

    try:
        files = read_folder(folder)
        read_site(files)  # the server checks again; this saves the upload
    except BadRevision as error:
        problems = [as_on_disk(folder, problem) for problem in error.problems]
        raise CommandFailed("\n".join([f"Nothing was {done}.", *problems])) from None
    return {path: base64.b64encode(content).decode() for path, content in files.items()}


def follow(rollout: int, timeout: float | None, report: dict[str, Any]) -> int:
    """Returns the exit status, and leaves the last verdict in `report`."""
    answered = time.monotonic()
    deadline, said = answered + (timeout or math.inf), ""
    while True:
        patience = min(max(deadline - time.monotonic(), POLL_SECONDS), SECONDS_TO_ANSWER)
        try:
            answer = rest_client.call(f"rollouts/{rollout}/verdict/", timeout=patience)[1]
        except rest_client.ServerAway as error:
            if time.monotonic() - answered > LONGEST_OUTAGE:
                raise
            news, status = f"Cannot tell how the rollout is going. {error}", None
        else:
            answered, report["verdict"] = time.monotonic(), answer
            blind = f" Trimtab cannot tell what is wrong now. {answer['cannot_tell']}" if answer["cannot_tell"] else ""
            news, status = answer["reason"] + blind, _STATUS_OF.get(answer["verdict"])
        if news != said:
            say(said := news)
        if status is not None:
            _list_leftovers(answer)
            return status
        if (left := deadline - time.monotonic()) <= 0:
            say(f"It is not proven after {timeout:g} s. The rollout goes on.")
            return TIMED_OUT
        time.sleep(min(POLL_SECONDS, left))


def _list_leftovers(answer: dict[str, Any]) -> None:
    if answer["leftovers"]:
        say("Left by a revision that never completed:")
    for each in answer["leftovers"]:
        say(f"{each['host']}: {each['type']} {each['path']}: {each['why']}")
    if more := answer["leftover_count"] - len(answer["leftovers"]):
        say(f"And {more} more, on the pages of the hosts' runs.")
