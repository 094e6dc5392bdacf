"""What `trimtab-agent status` shows. The daemon keeps it in a file, so it needs neither a port nor the server."""

import time
from collections.abc import Mapping, Sequence
from uuid import UUID

import msgspec

from trimtab_agent.shared.runs import Pause
from trimtab_agent.shared.text import one_line

FILE = "status.json"


class ServiceStatus(msgspec.Struct, frozen=True):
    id: str
    name: str
    status: str
    sync: str
    reason: str
    file: str


class GuestStatus(msgspec.Struct, frozen=True):
    id: str
    name: str
    power: str
    ours: bool


class HypervisorStatus(msgspec.Struct, frozen=True):
    driver: str
    pool: str
    problem: str
    refusal: str
    guests: tuple[GuestStatus, ...]

    def describe(self) -> list[str]:
        lines = ["", f"Hypervisor  {self.driver or 'libvirt'}, with its pool in {self.pool}"]
        if self.refusal:
            lines.append(f"Refused     {one_line(self.refusal)}")
        if self.problem:
            return [*lines, f"Problem     {self.problem}"]
        rows = [(each.id, each.name, each.power, "this agent" if each.ours else "another") for each in self.guests]
        return [*lines, "", *(aligned([("GUEST", "NAME", "POWER", "MADE BY"), *rows]) if rows else ["No guests."])]


class LastRun(msgspec.Struct, frozen=True):
    id: UUID
    finished: float
    state: str
    counts: dict[str, int]
    noop: bool
    cached_since: float | None
    error: str

    def describe(self) -> str:
        text = describe_counts(self.state, self.counts) + (", in noop" if self.noop else "")
        if self.cached_since is not None:
            text += f", from the cached catalog of {describe_moment(self.cached_since)}"
        return f"{text}: {one_line(' '.join(self.error.splitlines()))}" if self.error else text


class ConfigStatus(msgspec.Struct, frozen=True):
    environment: str
    rollout: int
    revision: str
    noop: bool
    environment_pause: str
    pause: Pause | None
    last_run: LastRun | None
    reports_waiting: int

    def describe(self) -> list[str]:
        last = self.last_run
        rows = [
            ("Environment", (self.environment or "not known yet") + (", in noop" if self.noop else "")),
            ("Revision", self.revision[:12] or "none"),
            ("Last run", f"{describe_moment(last.finished)}, {last.describe()}" if last else "none"),
            ("Paused", describe_pause(self.pause) if self.pause else ""),
            ("Paused", self.environment_pause and f"with its environment: {one_line(self.environment_pause)}"),
            ("Reports", f"{self.reports_waiting} waiting for the server" if self.reports_waiting else ""),
        ]
        return ["", *aligned([row for row in rows if row[1]])]


class Status(msgspec.Struct, frozen=True):
    host: str
    agent_id: str
    server: str
    http: str
    connected: bool
    problem: str
    services: tuple[ServiceStatus, ...]
    file_problems: dict[str, str]
    running: bool = True
    dns: str = "off"
    dns_problem: str = ""
    consul: str = ""
    hypervisor: HypervisorStatus | None = None
    configuration: ConfigStatus | None = None

    def describe(self) -> str:
        if self.configuration and not self.agent_id:
            return "\n".join(["No agent has run here, only `apply`.", *self.configuration.describe()])
        if not self.running:
            link = f"the agent is not running; below is what it last knew. {self.problem}".rstrip()
        else:
            link = "connected" if self.connected else f"not connected: {self.problem}"
        lines = [
            f"Host    {self.host or '(not enrolled)'} (agent {self.agent_id})",
            f"Server  {self.server}, {link}",
            f"API     {self.http}",
            f"DNS     {self.dns}" + (f". {self.dns_problem}" if self.dns_problem else ""),
            *([f"Consul  {one_line(self.consul)}"] if self.consul else []),
            "",
            *(_table(self.services) if self.services else ["No services."]),
            *(f"\n{one_line(file)}: {one_line(message)}" for file, message in self.file_problems.items()),
            *(self.configuration.describe() if self.configuration else []),
            *(self.hypervisor.describe() if self.hypervisor else []),
        ]
        return "\n".join(lines)


NEVER_RUN = Status("", "", "", "off", connected=False, problem="", services=(), file_problems={})


def describe_moment(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))


def describe_pause(pause: Pause) -> str:
    by = f" by {pause.by}" if pause.by else ""
    return one_line(f"until {describe_moment(pause.until)}{by}: {pause.reason}")


def describe_counts(state: str, counts: Mapping[str, int]) -> str:
    parts = ", ".join(f"{number} {name}" for name, number in counts.items() if number)
    return f"{state} ({parts})" if parts else state


def _table(services: tuple[ServiceStatus, ...]) -> list[str]:
    rows = [("SERVICE", "NAME", "HEALTH", "SYNC", "REASON")]
    rows += [(each.id, each.name, each.status, each.sync, one_line(each.reason)) for each in services]
    return aligned(rows)


def aligned(rows: Sequence[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
