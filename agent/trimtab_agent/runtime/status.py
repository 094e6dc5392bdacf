"""What `trimtab-agent status` shows. The daemon keeps it in a file, so it needs neither a port nor the server."""

import time
from collections.abc import Mapping, Sequence
from uuid import UUID

import msgspec

from trimtab_agent.shared import wire
from trimtab_agent.shared.runs import FAILED, Pause
from trimtab_agent.shared.text import one_line

FILE = "status.json"
WELL, WARNING, CRITICAL, CANNOT_TELL = range(4)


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
            ("Paused", self.environment_pause and f"by the server: {one_line(self.environment_pause)}"),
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
    host_checks: dict[str, str] = {}
    impairments: tuple[str, ...] = ()
    server_doubts: bool = False
    stalled: bool = False

    def exit_status(self) -> int:
        """As a monitoring plugin's. A host that only uses `apply` has no daemon to miss."""
        if self.agent_id and (not self.connected or self.server_doubts):
            return CANNOT_TELL
        services = [each for each in self.services if each.sync != wire.EVICTED]
        words = {*self.host_checks.values(), *(word for each in services for word in (each.status, each.sync))}
        hypervisor_problem = self.hypervisor and (self.hypervisor.problem or self.hypervisor.refusal)
        if words & {"critical", wire.ZOMBIE, wire.STALE} or self.file_problems or self.impairments:
            return CRITICAL
        last_run = self.configuration and self.configuration.last_run
        if hypervisor_problem or (last_run and last_run.state == FAILED):
            return CRITICAL
        return WARNING if words - {"passing", wire.IN_SYNC} or (self.dns != "off" and self.dns_problem) else WELL

    def describe(self) -> str:
        if self.configuration and not self.agent_id:
            return "\n".join(["No agent has run here, only `apply`.", *self.configuration.describe()])
        if not self.running:
            link = f"the agent is not running; below is what it last knew. {self.problem}".rstrip()
        elif self.stalled:
            link = "the agent is frozen, or cannot write to its data folder; below is what it last wrote"
        elif self.connected and self.server_doubts:
            link = "connected, but the server cannot tell whether what it says is current"
        else:
            link = "connected" if self.connected else f"not connected: {self.problem}"
        lines = [
            f"Host    {self.host or '(not enrolled)'} (agent {self.agent_id})",
            f"Server  {self.server}, {link}",
            f"API     {self.http}",
            f"DNS     {self.dns}" + (f". {self.dns_problem}" if self.dns_problem else ""),
            *([f"Consul  {one_line(self.consul)}"] if self.consul else []),
            *(f"Problem {one_line(each)}" for each in self.impairments),
            "",
            *(_table(self.services) if self.services else ["No services."]),
            *(f"The host's check {one_line(key)} is {status}." for key, status in self.host_checks.items()),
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
