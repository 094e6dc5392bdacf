"""`trimtab host`: one host, with what is wrong there and what has happened to it."""

import argparse
from datetime import UTC, datetime

import msgspec

from trimtab_agent.system.rest_client import address_of
from trimtab_agent.terminal import answers, hosts
from trimtab_agent.terminal.answers import Entry, Host, Status
from trimtab_agent.terminal.causes import MOST_CAUSES, describe_silence, print_causes
from trimtab_agent.terminal.screen import Toned, field, line, print_json, state
from trimtab_agent.terminal.words import between, counted

MOST_SERVICES = 15
_WORST_FIRST = {"critical": 0, "unchecked": 1, "warning": 2}


class Agent(msgspec.Struct):
    kind: str
    state: str
    version: str
    last_seen: datetime


class Service(msgspec.Struct):
    id: str
    status: str
    sync: str


class Configuration(msgspec.Struct):
    state: str | None
    revision: str | None
    noop: bool
    pause_reason: str


class Sheet(msgspec.Struct):
    host: Host
    status: Status
    agents: list[Agent]
    configuration: Configuration
    services: list[Service]
    service_count: int
    timeline: list[Entry]


def run(arguments: argparse.Namespace) -> int:
    host = hosts.get_host(arguments.name)
    name = answers.read(host, Host).name
    services = answers.get("services/", host=name, page_size=1000)
    gathered = {
        "host": host,
        "status": answers.get_status(host=name, limit=None if arguments.json else MOST_CAUSES),
        "agents": answers.get("agents/", host=name)["results"],
        "configuration": answers.get(f"{hosts.route_of(name)}configuration/"),
        "services": services["results"],
        "service_count": services["count"],
        "timeline": answers.get(f"{hosts.route_of(name)}timeline/", page_size=arguments.events)["results"],
    }
    if arguments.json:
        print_json(gathered)
        return 0
    sheet = answers.read(gathered, Sheet)
    _print_head(sheet)
    print_causes(sheet.status, f"trimtab status --all --host {name}")
    _print_services(sheet)
    _print_timeline(sheet.timeline)
    return 0


def _print_head(sheet: Sheet) -> None:
    host, config, now = sheet.host, sheet.configuration, sheet.status.at
    line(Toned("strong", f"{host.name}:"), state(host.status), f"(environment {host.environment})")
    if why := sheet.status.cannot_tell:
        line(state("unknown", "Trimtab cannot tell what is wrong now."), why)
    if host.maintenance:
        field("Held", f"in maintenance {hosts.describe_maintenance(host.maintenance)}")
    for silence in sheet.status.silences:
        field("Silence", f"ID {silence.id}: {describe_silence(silence, now)}")
    if host.address:
        field("Address", host.address)
    if host.labels:
        field("Labels", *(f"{key}={value}" for key, value in host.labels.items()))
    for agent in sheet.agents:
        field("Agent", agent.kind, agent.version, state(agent.state), f"(heard {between(agent.last_seen, now)} ago)")
    if config.state and not host.maintenance:
        terms = [f"is given revision {config.revision[:12]}" if config.revision else "is given no revision"]
        terms += ["noop"] * config.noop + [f"paused: {config.pause_reason}"] * bool(config.pause_reason)
        field("Runs", state(config.state), f"({'; '.join(terms)})")
    field("Page", address_of(f"/{hosts.route_of(host.name)}"))


def _print_services(sheet: Sheet) -> None:
    if not sheet.services:
        return
    line()
    line(Toned("strong", "Services"))
    services = sorted(sheet.services, key=lambda each: (_WORST_FIRST.get(each.status, 3), each.id))[:MOST_SERVICES]
    for each in services:
        line(" ", state(each.status, each.status.ljust(9)), each.id, "" if each.sync == "in_sync" else state(each.sync))
    if more := sheet.service_count - len(services):
        line(" ", f"And {counted(more, 'more service')}.")


def _print_timeline(entries: list[Entry]) -> None:
    line()
    line(Toned("strong", "Timeline"), "(UTC, newest first)" if entries else "has nothing yet.")
    for each in entries:
        moment = Toned("faint", f"{each.at.astimezone(UTC):%m-%d %H:%M:%S}")
        line(" ", moment, state(each.status, each.kind.ljust(8)), each.text)
