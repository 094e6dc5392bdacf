"""What it costs an agent to watch many files, and how soon an edit of one is a finding.

    .venv/bin/python -m benchmarks.drift_watch [--files N] [--seconds S] [--rounds N]

Three real agents idle side by side: one without --configure, one that manages a file, and one that manages N files, ten
to a folder. The cost is the third's excess over the first, so it includes all else that --configure does while idle.
Exits 1 if a target is missed.
"""

import argparse
import base64
import json
import os
import random
import statistics
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.detection import timed
from benchmarks.servers import running_server
from tests.support.fleet import Agent, Server
from tests.support.waiting import until
from trimtab_agent.config.drift.paths import SWEEP_SECONDS

MOST_MB, MOST_PERCENT, MOST_SECONDS = 10.0, 0.5, 2.0
CONTENT = "managed\n"


def managing(server: Server, environment: str, count: int) -> tuple[Agent, list[Path]]:
    paths = [server.folder / environment / str(number // 10) / str(number) for number in range(count)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(CONTENT)
    manifest = {"resources": [{"type": "file", "path": str(path), "content": CONTENT} for path in paths]}
    files = {"site.yaml": base64.b64encode(json.dumps(manifest).encode()).decode()}
    server.api("POST", f"environments/{environment}/revisions/", {"files": files})
    agent = server.agent("--configure", "--allow-plain-http", environment=environment)
    until(lambda: server.rows("runs", host=agent.name), "the first run", 300)
    edit_and_undo(server, agent, paths[-1])  # so the first check is over
    return agent, paths


def has_drifted(server: Server, agent: Agent) -> bool:
    return bool(server.findings(kind="resource.drifted", host=agent.name))


def edit_and_undo(server: Server, agent: Agent, path: Path) -> float:
    seconds = timed(partial(path.write_text, "hotfix\n"), partial(has_drifted, server, agent))
    path.write_text(CONTENT)
    until(lambda: not has_drifted(server, agent))
    return seconds


def cpu_seconds(agent: Agent) -> float:
    """With that of the processes that it has started."""
    fields = Path(f"/proc/{agent.process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def resident_mb(agent: Agent) -> float:
    return int(Path(f"/proc/{agent.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=SWEEP_SECONDS, help="of idling; the default holds one sweep")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    with running_server() as server:
        watcher, paths = managing(server, "many", options.files)
        agents = {"without --configure": server.agent(), "1 file": managing(server, "one", 1)[0]}
        agents[f"{options.files:,} files"] = watcher
        before = [cpu_seconds(each) for each in agents.values()]
        time.sleep(options.seconds)
        costs = []
        for (name, agent), began in zip(agents.items(), before, strict=True):
            costs.append((resident_mb(agent), 100 * (cpu_seconds(agent) - began) / options.seconds))
            print(f"{name:<22} {costs[-1][0]:5.1f} MB  {costs[-1][1]:.2f}% of a core")
        memory, percent = (most - least for least, most in zip(costs[0], costs[-1], strict=True))
        print(f"{'The cost':<22} {memory:5.1f} MB  {percent:.2f}% of a core")

        times = [edit_and_undo(server, watcher, path) for path in random.Random(1).sample(paths, options.rounds)]
        print(f"One edit until its finding: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")

        def counts_all() -> bool:
            rest = (each for each in server.findings(host=watcher.name) if each["subject"] == "other resources")
            return any(f"{options.files:,}" in json.dumps(each["evidence"]) for each in rest)

        seconds = timed(lambda: [path.write_text("hotfix\n") for path in paths], counts_all)
        findings = server.findings(host=watcher.name)
        causes = len({each["group"] for each in findings})
        print(f"All edited at once: counted after {seconds:.1f} s, in {len(findings)} findings with {causes} cause")
        print(f"The agent then holds {resident_mb(watcher):.1f} MB")
    return int(memory > MOST_MB or percent > MOST_PERCENT or max(times) > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
