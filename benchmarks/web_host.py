"""An unchanged run of examples/web beside the same host in Puppet and in Ansible, and how soon nginx drops a backend.

    python3 -m venv /opt/ansible && /opt/ansible/bin/pip install ansible-core
    python -m benchmarks.web_host --ansible /opt/ansible [--rounds 3]

It needs root, Debian's python3-apt, and the packages that .ci/run installs. All three run as whole processes on one
throwaway host, and must agree that it needs no change. It exits 1 if a target is missed.
"""

import argparse
import os
import re
import shlex
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.servers import running_server
from tests.support.fleet import AGENT
from tests.support.puppet import isolated_puppet, what_is_missing
from tests.support.throwaway.hosts import Host
from tests.support.throwaway.web import CONFIGURATION, DATA, EXAMPLE, Web, bare_host, web_example
from tests.support.waiting import until

TIMES_FASTER, SECONDS_TO_DROP = 10, 5
PEERS = "/srv/peers"


@dataclass(frozen=True)
class Tool:
    name: str
    script: str
    changed_nothing: Callable[[str], object]  # from its output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ansible", type=Path, required=True, help="a venv with ansible-core, on the root file system")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    playbook_command = options.ansible.absolute() / "bin/ansible-playbook"
    if not playbook_command.exists():
        parser.error(f"there is no {playbook_command}")
    if missing := what_is_missing():
        sys.exit(missing)
    with bare_host() as host:
        with running_server() as server, web_example(server, host) as web:
            web.first_run(trigger="start")
            web.wait_until_served_by(8001, 8002)
            ours = _time(host, _trimtab(), options.rounds)
            drops = [_drop_a_backend(web) for _ in range(options.rounds)]
        # The agent has stopped, so the peers do not share the host's one processor with it.
        _copy_for_peers(host)
        peers = {each.name: _time(host, each, options.rounds) for each in (_puppet(host), _ansible(playbook_command))}

    print(f"Median of {options.rounds}, load {os.getloadavg()[0]:.1f}\n")
    print(f"| An unchanged run | Wall time (range) | Against Trimtab (target {TIMES_FASTER}) |\n|---|---|---|")
    print(f"| `trimtab-agent apply` | {_spread(ours)} | |")
    ratios = {name: statistics.median(times) / statistics.median(ours) for name, times in peers.items()}
    for name, times in peers.items():
        print(f"| `{name}` | {_spread(times)} | {ratios[name]:.1f} times as long |")
    from_stop, from_check = ([each[index] for each in drops] for index in (0, 1))
    print(f"\nnginx stops trying a backend {_spread(from_stop)} after it is stopped,")
    print(f"and {_spread(from_check)} after the catalog shows its failed check (target {SECONDS_TO_DROP} s).")
    return 0 if min(ratios.values()) >= TIMES_FASTER and max(from_check) <= SECONDS_TO_DROP else 1


def _trimtab() -> Tool:
    script = f"{AGENT} apply --data {DATA} --json"
    return Tool("trimtab-agent apply", script, re.compile(r'"state": ?"unchanged"').search)


def _copy_for_peers(host: Host) -> None:
    peers = Path(__file__).with_name("web_host_peers")
    host.run(f"mkdir {PEERS}; cp {peers}/* {EXAMPLE}/files/* {CONFIGURATION} {PEERS}")


def _puppet(host: Host) -> Tool:
    with tempfile.TemporaryDirectory() as scratch:
        arguments = "apply", f"{PEERS}/site.pp", "--color=false", "--detailed-exitcodes"  # a change exits with 2
        command = isolated_puppet(Path(scratch), *arguments, on_throwaway_host=True)
        host.write({str(path): path.read_text() for path in Path(scratch).rglob("*.conf")})
    host.run("mkdir -p /etc/facter")
    return Tool("puppet apply", shlex.join(command), lambda output: "Applied catalog" in output)


def _ansible(command: Path) -> Tool:
    script = f"LC_ALL=C.UTF-8 {command} --connection local --inventory localhost, {PEERS}/playbook.yaml"
    return Tool("ansible-playbook", script, re.compile(r"ok=[1-9]\d* +changed=0 ").search)


def _time(host: Host, tool: Tool, rounds: int) -> list[float]:
    """After one run that fills caches."""
    times = []
    for _ in range(1 + rounds):
        began = time.perf_counter()
        output = host.run(tool.script)
        times.append(time.perf_counter() - began)
        print(f"{tool.name}: {times[-1]:.2f} s", file=sys.stderr)
        if not tool.changed_nothing(output):
            sys.exit(f"{tool.name} found something to change:\n{output[-2000:]}")
    return times[1:]


def _drop_a_backend(web: Web) -> tuple[float, float]:
    """Seconds from its stop, and from the failure of its check."""
    web.host.run("systemctl stop app@8002")
    stopped = time.perf_counter()
    until(lambda: web.server.passing("app") == ["app-8001"], "the check to fail", pause=0.05)
    failed = time.perf_counter()
    web.wait_until_served_by(8001)
    dropped = time.perf_counter()
    print(f"A backend: {failed - stopped:.2f} s to fail, {dropped - failed:.2f} s more to be dropped", file=sys.stderr)
    web.host.run("systemctl start app@8002")
    web.wait_until_served_by(8001, 8002)
    return dropped - stopped, dropped - failed


def _spread(times: list[float]) -> str:
    return f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


if __name__ == "__main__":
    sys.exit(main())
