"""`trimtab cure`: presses one of a finding's buttons."""

import argparse

import msgspec

from trimtab_agent.shared.text import quoted
from trimtab_agent.system import rest_client
from trimtab_agent.terminal import answers
from trimtab_agent.terminal.answers import Action
from trimtab_agent.terminal.asking import agreed, confirm
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.screen import reporting, say


class Finding(msgspec.Struct):
    id: int
    state: str
    cause: str
    actions: list[Action]


def run(arguments: argparse.Namespace) -> int:
    finding = _open_finding(arguments.id)
    action = _chosen(finding, arguments.action)
    with reporting(arguments.json) as report:
        say(finding.cause)
        route, question = action.route, action.confirm or f"{action.label}?"
        if "about=" in route:  # only such a route can say what is at stake
            route = agreed(route, {"ask": action.method}, question, always=True)
        else:
            confirm(question)
        answer = rest_client.call(route, b"{}", method=action.method.upper())[1]
        report |= {"id": finding.id, "action": action.word, "answer": answer}
        say(f"{action.label}: accepted. `trimtab status` shows whether that has cured it.")
    return 0


def _open_finding(key: int) -> Finding:
    missing = f"No finding has the ID {key}. `trimtab status` shows them."
    finding = answers.read(answers.get_row(f"findings/{key}/", missing), Finding)
    if finding.state != "open":
        raise CommandFailed(f"Finding {key} is no longer open. Nothing was done.")
    return finding


def _chosen(finding: Finding, word: str) -> Action:
    offered = {action.word: action for action in finding.actions if action.route}
    if word.lower() not in offered:
        instead = f"It has {', '.join(offered)}." if offered else "Its cure is not one that Trimtab can carry out."
        raise CommandFailed(f"Finding {finding.id} has no action {quoted(word)}. {instead}")
    return offered[word.lower()]
