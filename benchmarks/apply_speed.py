"""`trimtab-agent apply` beside `puppet apply`, as whole processes, on files that need no change.

    python -m benchmarks.apply_speed [--files 1000] [--rounds 5]

It needs root and Debian's puppet-agent. It exits 1 if a target is missed.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.support.puppet import isolated_puppet, what_is_missing

TIMES_FASTER, SHARE_OF_MEMORY = 10, 0.5


@dataclass(frozen=True)
class Tool:
    name: str
    command: list[str]
    resource_seconds: Callable[[str], float]  # from its output


@dataclass(frozen=True)
class Measure:
    wall: float
    peak_mib: float
    resources: float


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if missing := what_is_missing():
        sys.exit(missing)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "managed").mkdir()
        files = {folder / f"managed/{number}.conf": f"setting = {number}\n" for number in range(options.files)}
        tools = [_trimtab(folder / "trimtab", files), _puppet(folder / "puppet", files)]
        for tool in tools:  # the first makes the files, and each makes its records
            _measure(tool)
        before = _stamps(files)
        rounds = [[_measure(tool) for tool in tools] for _ in range(options.rounds)]
        if _stamps(files) != before or any(path.read_text() != content for path, content in files.items()):
            sys.exit("The two do not agree on the files, so the runs were not without change.")
    print(f"{options.files} unchanged files, median of {options.rounds}, load {os.getloadavg()[0]:.1f}\n")
    print("| Tool | Wall time (range) | Peak RSS | Resources alone |\n|---|---|---|---|")
    ours, theirs = (_print_median(tool, [each[index] for each in rounds]) for index, tool in enumerate(tools))
    faster, memory = theirs.wall / ours.wall, ours.peak_mib / theirs.peak_mib
    print(f"\n{faster:.1f} times faster (target {TIMES_FASTER}), in {memory:.0%} of the memory (target 50%).")
    return 0 if faster >= TIMES_FASTER and memory <= SHARE_OF_MEMORY else 1


def _trimtab(folder: Path, files: dict[Path, str]) -> Tool:
    site = folder / "site/site.yaml"
    site.parent.mkdir(parents=True)
    lines = [
        f'  - {{type: file, path: {path}, content: {json.dumps(content)}, mode: "0644", owner: root, group: root}}\n'
        for path, content in files.items()
    ]
    site.write_text("resources:\n" + "".join(lines))
    # An installed agent has its bytecode compiled, which a checkout may not.
    python = ["env", "-u", "PYTHONDONTWRITEBYTECODE", f"PYTHONPYCACHEPREFIX={folder}/bytecode", sys.executable]
    command = [*python, "-m", "trimtab_agent", "apply", str(site), "--data", str(folder / "data"), "--json"]
    return Tool("trimtab-agent apply", command, lambda output: json.loads(output)["apply_seconds"])


def _puppet(folder: Path, files: dict[Path, str]) -> Tool:
    site = folder / "site.pp"
    folder.mkdir()
    common = "ensure => file, mode => '0644', owner => root, group => root"
    site.write_text(
        "".join(f"file {{ '{path}': content => {json.dumps(text)}, {common} }}\n" for path, text in files.items())
    )
    return Tool(
        "puppet apply",
        isolated_puppet(folder, "apply", site, "--color=false"),
        lambda output: float(re.findall(r"Applied catalog in ([0-9.]+) seconds", output)[0]),
    )


def _measure(tool: Tool) -> Measure:
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(tool.command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)  # its peak is that of the largest process beneath it
        wall = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    if process.returncode:
        sys.exit(f"{tool.name} failed:\n{text[-2000:]}")
    return Measure(wall, usage.ru_maxrss / 1024, tool.resource_seconds(text))


def _stamps(files: dict[Path, str]) -> list[int]:
    return [path.stat().st_ctime_ns for path in files]


def _print_median(tool: Tool, measures: list[Measure]) -> Measure:
    walls = [each.wall for each in measures]
    median = Measure(
        statistics.median(walls),
        statistics.median(each.peak_mib for each in measures),
        statistics.median(each.resources for each in measures),
    )
    wall = f"{median.wall:.2f} s ({min(walls):.2f} to {max(walls):.2f})"
    print(f"| `{tool.name}` | {wall} | {median.peak_mib:.0f} MiB | {median.resources:.3f} s |")
    return median


if __name__ == "__main__":
    sys.exit(main())
