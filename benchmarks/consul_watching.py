"""How long a new zombie takes to become a finding among many stand-in Consul agents, one of them hung.

    .venv/bin/python -m benchmarks.consul_watching [--agents N] [--rounds N]

The server is real and has its default settings. Exits 1 if the slowest round takes over a minute.
"""

import argparse
import statistics
import sys
import time

from benchmarks.servers import running_server
from tests.support.fleet import Server
from tests.support.stand_in_consul import TOKEN, StandIn, StandInCluster, check, service
from tests.support.waiting import until

TARGET_SECONDS = 60
SERVICES = 10  # on each agent
PERIOD = 10


def time_a_zombie(server: Server, node: StandIn, name: str) -> float:
    began = time.monotonic()
    node.held = [*node.held, service(name)]
    until(lambda: server.findings(kind="service.zombie", host=node.name, subject=name), seconds=300, pause=0.25)
    return time.monotonic() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--agents", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with StandInCluster(arguments.agents) as consul, running_server() as server:
        for node in consul.nodes:
            node.held = node.listed = [service(f"web-{number}") for number in range(SERVICES)]
            node.held_checks = node.listed_checks = [check(each["ID"]) for each in node.held]
        consul.nodes[1].hangs = True
        urls = [node.url for node in consul.nodes]
        server.api("POST", "consul/clusters/", {"name": "dc1", "url": consul.url, "token": TOKEN, "agent_urls": urls})
        until(lambda: server.api("GET", "consul/clusters/dc1/")["coverage"]["observed"] == len(urls) - 1, seconds=300)
        seconds = []
        for number in range(arguments.rounds):
            time.sleep(PERIOD * number / arguments.rounds)  # so that each fault comes at another point between polls
            seconds.append(time_a_zombie(server, consul.nodes[-1], f"zombie-{number}"))
        others = [each["cause"] for each in server.findings() if each["kind"] != "service.zombie"]
    print(f"A new zombie among {arguments.agents} agents: median {statistics.median(seconds):.0f} s, ", end="")
    print(f"slowest {max(seconds):.0f} s", *others, sep="\n")
    return int(max(seconds) > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
