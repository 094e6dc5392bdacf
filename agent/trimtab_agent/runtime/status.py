"""What `trimtab-agent status` shows. The daemon keeps it in a file, so it needs neither a port nor the server."""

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
        ]
        return "\n".join(lines)


def _table(services: tuple[ServiceStatus, ...]) -> list[str]:
    rows = [("SERVICE", "NAME", "HEALTH", "SYNC", "REASON")]
    rows += [(each.id, each.name, each.status, each.sync, one_line(each.reason)) for each in services]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
