"""HTTP load from wrk, and what it costs the processes that answer it."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import program

_REPORT = """
done = function(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  io.write(string.format("[%d, %d, %d, %d]\\n", summary.requests, summary.duration, latency:percentile(99), failed))
end
"""


@dataclass(frozen=True)
class Measured:
    requests: int
    seconds: float
    p99_ms: float
    cpu_seconds: float

    def __float__(self) -> float:
        return self.requests / self.seconds

    def __str__(self) -> str:
        return f"{float(self):,.0f}/s, {self.p99_ms:.1f} ms, {1000 * self.cpu_seconds / self.requests:.2f} ms"


@dataclass(frozen=True)
class Load:
    token: str
    pids: list[int]
    seconds: int

    def run(self, url: str, connections: int, script: str = "") -> Measured:
        with tempfile.NamedTemporaryFile("w", suffix=".lua") as lua:
            lua.write(script + _REPORT)
            lua.flush()
            command = [program("wrk", "wrk"), "-t1", f"-c{connections}", f"-d{self.seconds}s", "--timeout", "10s"]
            before = self._cpu_seconds()
            output = subprocess.check_output([*command, "-s", lua.name, "-H", f"X-Consul-Token: {self.token}", url])
        requests, microseconds, p99, failed = json.loads(output.splitlines()[-1])
        if failed:
            raise RuntimeError(f"{failed} of {requests} requests to {url} failed.")
        return Measured(requests, microseconds / 1e6, p99 / 1e3, self._cpu_seconds() - before)

    def _cpu_seconds(self) -> float:
        fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in self.pids]
        return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
