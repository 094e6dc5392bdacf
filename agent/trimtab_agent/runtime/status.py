"""What `trimtab-agent status` shows. The daemon keeps it in a file, so it needs neither a port nor the server."""

from collections.abc import Sequence

import msgspec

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
        return [*lines, "", *(_aligned([("GUEST", "NAME", "POWER", "MADE BY"), *rows]) if rows else ["No guests."])]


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
    hypervisor: HypervisorStatus | None = None

    def describe(self) -> str:
        if not self.running:
            link = f"the agent is not running; below is what it last knew. {self.problem}".rstrip()
        else:
            link = "connected" if self.connected else f"not connected: {self.problem}"
        lines = [
            f"Host    {self.host or '(not enrolled)'} (agent {self.agent_id})",
            f"Server  {self.server}, {link}",
            f"API     {self.http}",
            "",
            *(_table(self.services) if self.services else ["No services."]),
            *(f"\n{one_line(file)}: {one_line(message)}" for file, message in self.file_problems.items()),
            *(self.hypervisor.describe() if self.hypervisor else []),
        ]
        return "\n".join(lines)


def _table(services: tuple[ServiceStatus, ...]) -> list[str]:
    rows = [("SERVICE", "NAME", "HEALTH", "SYNC", "REASON")]
    rows += [(each.id, each.name, each.status, each.sync, one_line(each.reason)) for each in services]
    return _aligned(rows)


def _aligned(rows: Sequence[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
