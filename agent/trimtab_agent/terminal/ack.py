"""`trimtab ack`: acknowledges causes."""

import argparse
from http import HTTPStatus

from trimtab_agent.system import rest_client
from trimtab_agent.terminal import answers
from trimtab_agent.terminal.answers import Cause, Status
from trimtab_agent.terminal.screen import reporting, say
from trimtab_agent.terminal.words import counted


def run(arguments: argparse.Namespace) -> int:
    # All are looked up first, so that one mistyped ID changes nothing.
    causes = {cause.id: cause for cause in map(_cause_of, arguments.ids)}
    with reporting(arguments.json) as report:
        report["causes"] = [_acknowledge(cause) for cause in causes.values()]
    return 0


def _cause_of(finding: int) -> Cause:
    return answers.read(answers.get_status(finding=finding), Status).causes[0]


def _acknowledge(cause: Cause) -> dict[str, object]:
    if who := cause.acknowledged_by:
        say(f"Already acknowledged by {who}: {cause.title}.")
    else:
        route = f"findings/{cause.id}/acknowledge-group/?about={cause.mark}"
        try:
            who = rest_client.call(route, b"{}", answers.PATIENCE)[1]["acknowledged_by"]
        except rest_client.CallFailed as error:
            if error.status == HTTPStatus.CONFLICT and (now := _cause_of(cause.id)).acknowledged_by:
                return _acknowledge(now)  # somebody was quicker
            raise
        say(f"Acknowledged {counted(cause.finding_count, 'finding')}: {cause.title}.")
    return {
        "id": cause.id,
        "title": cause.title,
        "finding_count": cause.finding_count,
        "acknowledged_by": who,
        "already": bool(cause.acknowledged_by),
    }
