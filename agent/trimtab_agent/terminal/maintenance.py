"""`trimtab maintenance`: takes a host out of service, and puts it back."""

import argparse
import json
from typing import Any

from trimtab_agent.system import rest_client
from trimtab_agent.terminal import answers, hosts
from trimtab_agent.terminal.answers import Host
from trimtab_agent.terminal.asking import agreed
from trimtab_agent.terminal.screen import reporting, say


def run(arguments: argparse.Namespace) -> int:
    before = hosts.get_host(arguments.name)
    host = answers.read(before, Host)
    with reporting(arguments.json) as report:
        if arguments.action == "start":
            report["host"] = _start(host, arguments.seconds, arguments.reason)
        elif host.maintenance:
            report["host"] = _end(host)
        else:
            report["host"] = before
            say(f"{host.name} is not in maintenance.")
    return 0


def _start(host: Host, seconds: int, reason: str) -> Any:
    if host.maintenance:
        say(f"This replaces its maintenance {hosts.describe_maintenance(host.maintenance)}")
        reason = reason or host.maintenance.reason
    route = agreed(f"{hosts.route_of(host.name)}maintenance/", {}, f"Put {host.name} in maintenance?")
    answer = rest_client.call(route, json.dumps({"seconds": seconds, "reason": reason}).encode())[1]
    maintenance = answers.read(answer["maintenance"], answers.Maintenance)
    say(f"{host.name} is in maintenance {hosts.describe_maintenance(maintenance)}")
    return answer


def _end(host: Host) -> Any:
    route = agreed(f"{hosts.route_of(host.name)}maintenance/", {"ask": "delete"}, f"Put {host.name} back in service?")
    rest_client.call(route, method="DELETE")
    say(f"The maintenance of {host.name} has ended.")
    return hosts.get_host(host.name)
