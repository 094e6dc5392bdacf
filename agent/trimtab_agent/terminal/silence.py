"""`trimtab silence`: adds, lists and ends silences."""

import argparse
import contextlib
import json
from datetime import timedelta
from typing import Any

from trimtab_agent.system import rest_client
from trimtab_agent.terminal import answers
from trimtab_agent.terminal.answers import Silence, Status
from trimtab_agent.terminal.causes import describe_silence
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.screen import print_json, reporting, say
from trimtab_agent.terminal.words import counted


def run(arguments: argparse.Namespace) -> int:
    if arguments.action == "list":
        _list(arguments.json)
    else:
        with reporting(arguments.json) as report:
            report |= _add(arguments) if arguments.action == "add" else _end(arguments.id)
    return 0


def _add(arguments: argparse.Namespace) -> dict[str, Any]:
    if not (arguments.host or arguments.label or arguments.environment):
        arguments.parser.error("name a host, a --label or an --environment; '*' is the whole fleet")
    place = {"host": arguments.host, "environment": arguments.environment}
    matched = answers.read(answers.get_status(**place, label=arguments.label, limit=0), Status)
    hosts = sum(matched.hosts.values())
    if not (hosts or matched.cause_count or arguments.force):
        raise CommandFailed("That matches no host, so nothing was silenced. For hosts yet to join, add --force.")
    body = place | {
        "labels": dict(label.split("=", 1) for label in arguments.label),
        "kind": arguments.kind,
        "reason": arguments.reason,
        "ends_at": (matched.at + timedelta(seconds=arguments.seconds)).isoformat(),
    }
    answer = rest_client.call("silences/", json.dumps(body).encode(), answers.PATIENCE)[1]
    silence = answers.read(answer, Silence)
    say(f"Silenced {describe_silence(silence, matched.at)}")
    say(f"It matches {counted(hosts, 'host')}. To end it sooner: trimtab silence end {silence.id}")
    _tell_of_others("Also in force", silence, matched)
    return {"silence": answer, "host_count": hosts}


def _tell_of_others(lead: str, silence: Silence, there: Status) -> None:
    """Those that hold back some of the same alerts."""
    for each in there.silences:
        if each.id != silence.id and (not silence.kind or each.kind in ("", silence.kind)):
            say(f"{lead} there is ID {each.id}: {describe_silence(each, there.at)}")


def _list(as_json: bool) -> None:
    answer = answers.get_status(limit=0)
    status = answers.read(answer, Status)
    if as_json:
        print_json({"silences": answer["silences"]})
        return
    for each in status.silences:
        say(f"ID {each.id}: {describe_silence(each, status.at)}")
    if not status.silences:
        say("No silence is in force.")


def _end(key: int) -> dict[str, Any]:
    answer = answers.get_row(f"silences/{key}/", f"No silence has the ID {key}. `trimtab silence list` shows them.")
    if answer["state"] == "ended":  # its record stays
        say(f"Silence {key} has ended already.")
    else:
        rest_client.call(f"silences/{key}/", timeout=answers.PATIENCE, method="DELETE")
        say(f"Ended silence {key}. What is still open, and not otherwise quiet, will be alerted.")
    ended = answers.read(answer, Silence)
    labels = [f"{name}={value}" for name, value in ended.labels.items()]
    with contextlib.suppress(rest_client.CallFailed):  # it has ended all the same
        there = answers.get_status(host=ended.host, environment=ended.environment, label=labels, limit=0)
        _tell_of_others("Still in force", ended, answers.read(there, Status))
    return {"silence": answer | {"state": "ended"}}
