"""For the verbs that name a host."""

from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from trimtab_agent.shared.text import quoted
from trimtab_agent.system.rest_client import CallFailed
from trimtab_agent.terminal import answers
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.words import utc

MOST_SUGGESTED = 5


def route_of(name: str) -> str:
    return f"hosts/{quote(name, safe='', errors='surrogateescape')}/"


def get_host(name: str) -> Any:
    try:
        return answers.get(route_of(name))
    except CallFailed as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
    near = [each["name"] for each in answers.get("hosts/", q=name, page_size=MOST_SUGGESTED)["results"]]
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise CommandFailed(f"No host in service is named {quoted(name)}.{hint}")


def describe_maintenance(maintenance: answers.Maintenance) -> str:
    term = f"until {utc(maintenance.until)}"
    return f"{term}, by {maintenance.by}{f': {maintenance.reason}' if maintenance.reason else ''}"
