"""`trimtab import-consul`: reads all of a Consul, and then has the server take it in."""

import argparse
import asyncio
import os
from collections.abc import Iterable

from trimtab_agent.terminal.asking import confirm
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.import_batches import Import, earlier_copies
from trimtab_agent.terminal.plan import CHANGES, NO_CHANGE
from trimtab_agent.terminal.screen import reporting, say
from trimtab_agent.watch.consul.endpoint import BadSetting, from_environment
from trimtab_agent.watch.consul.export.contents import Contents

UNSETTLED = 3


def run(arguments: argparse.Namespace) -> int:
    """Returns the exit status."""
    with reporting(arguments.json) as document:
        copies = earlier_copies()  # first, so that whatever another import copies later is known to be newer
        keys = arguments.keys and arguments.keys.lstrip("/")  # Patroni's settings have it, and Consul drops it
        work = Import(_read(arguments.address, keys), copies, keys, arguments.prune, arguments.prefer)
        asks_first = (arguments.prune or arguments.prefer == "consul") and not arguments.plan
        report = work.send(plan=arguments.plan or asks_first)
        _tell(report.lines())
        if asks_first:
            if report.has_changes:
                confirm("Import this?")
            planned, report = report, work.send(plan=False, seen=report)
            if (trouble := list(report.trouble())) != list(planned.trouble()):
                _tell(trouble)
        say(report.summary())
        document |= report.as_json()
    if arguments.plan:
        return CHANGES if report.has_changes or report.is_unsettled else NO_CHANGE
    return UNSETTLED if report.is_unsettled else NO_CHANGE


def _tell(lines: Iterable[str]) -> None:
    for line in lines:
        say(line)


def _read(address: str | None, keys: str | None) -> Contents:
    from trimtab_agent.watch.consul.client import Unreadable  # with these comes aiohttp, which no other verb needs
    from trimtab_agent.watch.consul.export.reader import read_consul

    try:
        return asyncio.run(read_consul(from_environment(address, os.environ), keys))
    except (BadSetting, Unreadable) as error:
        raise CommandFailed(f"{error}\nNothing was imported.") from None
