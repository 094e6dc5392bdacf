"""`trimtab-agent check-consul`."""

import argparse
import asyncio
import json
import os
from dataclasses import asdict

from trimtab_agent.cli.checks import conclude, indented
from trimtab_agent.runtime.status import aligned
from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Look
from trimtab_agent.watch.consul.advice import Advice, advise
from trimtab_agent.watch.consul.client import Consul, open_session
from trimtab_agent.watch.consul.endpoint import BadSetting, Endpoint, from_environment
from trimtab_agent.watch.consul.reader import THE_ONLY_LOOK, look_at
from trimtab_agent.watch.text import shown


def check(arguments: argparse.Namespace) -> int:
    url = ""
    try:
        endpoint = from_environment(arguments.address, os.environ)
        url, look = endpoint.url, asyncio.run(_look(endpoint))
    except BadSetting as error:
        look = Look(looks.UNOBSERVED, str(error))
    except Exception as error:  # only its type is shown, since its text could quote a request
        look = Look(looks.UNOBSERVED, f"The check broke off with {type(error).__name__}.")
    found = [(each.kind, advise(each, look.node, url)) for each in look.troubles if each.kind in looks.DIFFERENCES]
    text = _as_json(look, found, url) if arguments.json else _as_table(look, found)
    return conclude(text, bool(found), look.coverage)


async def _look(endpoint: Endpoint) -> Look:
    async with open_session(endpoint) as http:
        consul = Consul(http, endpoint)
        return await look_at(consul, consul, THE_ONLY_LOOK)


def _as_json(look: Look, found: list[tuple[looks.Kind, Advice]], url: str) -> str:
    host = shown(look.node)
    findings = [{"kind": kind, "host": host, **asdict(advice)} for kind, advice in found]
    if look.coverage != looks.OBSERVED:  # or an empty list would read as clean
        findings.append({"kind": looks.UNSEEN, "host": host, "subject": host or shown(url), "cause": look.why})
    return json.dumps({"coverage": look.coverage, "findings": findings}, indent=2)


def _as_table(look: Look, found: list[tuple[looks.Kind, Advice]]) -> str:
    node = shown(look.node)
    if not found:
        if look.coverage == looks.OBSERVED:
            return f"Clean: the agent of {node} and the catalog agree on every service that the token can read."
        return f"Could not tell: {look.why}"
    rows = [(kind.removeprefix("service."), node, advice.subject) for kind, advice in found]
    lines = [f"The agent of {node} and the catalog differ.", ""]
    lines += aligned([("KIND", "NODE", "SUBJECT"), *rows])
    for (kind, _, subject), (_, advice) in zip(rows, found, strict=True):
        lines += ["", f"{kind} {subject}", *indented(advice.cause), *indented(f"{advice.remedy}:")]
        lines.append(f"    {advice.command}")
        if advice.removal:
            lines += ["  Or, if it should not run there:", f"    {advice.removal}"]
    if look.coverage != looks.OBSERVED:
        lines += ["", f"Could not tell the rest: {look.why}"]
    return "\n".join(lines)
