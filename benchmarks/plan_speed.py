"""`trimtab env plan` for a small and a large environment, through a real web process.

    .venv/bin/python -m benchmarks.plan_speed [--hosts 100 1000]

Each host has 100 resources, of which 10 are templates. The plan changes a file alike on every host, and another
differently on each. Exits 1 if a host costs the web process over 1.25 times as much in the largest as in the smallest.
"""

import argparse
import base64
import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

from benchmarks.servers import running_server
from project.commands.processes import set_up
from tests.support.fleet import TRIMTAB, Server

MOST_GROWTH = 1.25
TEMPLATE = "name {{ host }}\n{% for n in range(20) %}listen {{ facts.addresses[0] }}:{{ vars.port + n }}\n{% endfor %}"


def folder(version: int) -> dict[str, str]:
    resources = [{"type": "file", "path": f"/etc/plain/{n}", "content": f"value {n}\n"} for n in range(89)]
    resources += [{"type": "file", "path": "/etc/motd", "content": f"version {version}\n"}]
    resources += [{"type": "file", "path": f"/etc/rendered/{n}", "template": str(n)} for n in range(10)]
    files = {f"files/{n}": TEMPLATE for n in range(10)} | {"files/0": TEMPLATE + f"{{{{ host }}}} {version}\n"}
    return files | {"site.yaml": json.dumps({"variables": {"port": 8000}, "resources": resources}, indent=1)}


def fill(name: str, hosts: int) -> None:
    """The hosts are rows only. Their heartbeats are dated ahead, so that they stay alive."""
    from apps.agents.models import Agent, Environment, Host
    from apps.core.changes import writing
    from apps.environments.models import HostConfig
    from trimtab_agent.config.facts import built_in

    place = {"environment": Environment.objects.get(name=name), "pinned": True}
    facts = built_in() | {"addresses": ["192.0.2.1"]}
    with writing():
        rows = Host.objects.bulk_create(Host(name=f"{name}-{n}", **place) for n in range(hosts))
        Agent.objects.bulk_create(Agent(id=uuid4(), host=row, session="s", heard=1e9) for row in rows)
        HostConfig.objects.bulk_create(HostConfig(host=row, managed=True, session="s", facts=facts) for row in rows)


def cpu_seconds(pid: int) -> float:
    """With its children, which are its workers."""
    times = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    children = " ".join(each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK") + sum(cpu_seconds(int(each)) for each in children)


def timed_plan(server: Server, name: str, site: Path, hosts: int) -> tuple[float, float]:
    """Its seconds, and the web process's processor time."""
    began, used = time.perf_counter(), cpu_seconds(server.web.pid)
    client = {"TRIMTAB_URL": server.url, "TRIMTAB_TOKEN": server.api("POST", "tokens/", {"plans": [name]})["secret"]}
    done = subprocess.run([TRIMTAB, "env", "plan", name, site, "--json"], env=client, capture_output=True, check=False)
    assert done.returncode == 2, done.stderr
    plan = json.loads(done.stdout)
    assert (len(plan["changed"]), len(plan["groups"])) == (hosts, hosts + 1), plan["summary"]
    return time.perf_counter() - began, cpu_seconds(server.web.pid) - used


def waits_during(server: Server, work: Future) -> str:
    waits = []
    while not work.done():
        began = time.perf_counter()
        server.api("GET", "environments/idle/")
        waits.append(time.perf_counter() - began)
        time.sleep(0.05)
    return f"median {statistics.median(waits) * 1000:.0f} ms, slowest {max(waits) * 1000:.0f} ms"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hosts", type=int, nargs="+", default=[100, 1000])
    sizes, costs = sorted(parser.parse_args().hosts), []
    with running_server() as server, ThreadPoolExecutor(1) as thread:
        os.environ |= server.env | {"TRIMTAB_DATA": str(server.data), "DJANGO_SETTINGS_MODULE": "project.settings"}
        set_up()
        server.api("POST", "environments/", {"name": "idle"})
        site = server.folder / "site"
        (site / "files").mkdir(parents=True)
        for path, text in folder(2).items():
            (site / path).write_text(text)
        pushed = {path: base64.b64encode(text.encode()).decode() for path, text in folder(1).items()}
        for hosts in sizes:
            server.api("POST", f"environments/{(name := f'fleet{hosts}')}/revisions/", {"files": pushed})
            fill(name, hosts)
            seconds, cpu = sorted(timed_plan(server, name, site, hosts) for _ in range(3))[1]
            costs.append(cpu / hosts)
            print(f"{hosts:,} hosts: {seconds:.1f} s, {cpu:.2f} s of the web's CPU, {cpu / hosts * 1000:.1f} ms a host")
        print(f"An API read with no plan: {waits_during(server, thread.submit(time.sleep, 3))}")
        print(f"During the largest plan: {waits_during(server, thread.submit(timed_plan, server, name, site, hosts))}")
    return int(costs[-1] > MOST_GROWTH * costs[0])


if __name__ == "__main__":
    sys.exit(main())
