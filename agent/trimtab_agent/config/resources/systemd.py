"""What systemd says of its units."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from trimtab_agent.config.resources.tools import call
from trimtab_agent.shared.resources.units import RUNNING, STOPPED

FAILED = "failed"
JOURNAL_LINES = 20
SECONDS_FOR_A_JOB = 10.0
_PROPERTIES = (
    "Id,LoadState,ActiveState,SubState,UnitFileState,NeedDaemonReload,CanReload,InvocationID,Job,"
    "Type,Result,WantedBy,RequiredBy,TriggeredBy"
)
_STATES = {"active": RUNNING, "reloading": RUNNING, "refreshing": RUNNING, "inactive": STOPPED, "failed": FAILED}


@dataclass(frozen=True)
class Unit:
    properties: dict[str, str]

    def __getitem__(self, name: str) -> str:
        return self.properties.get(name, "")

    @property
    def name(self) -> str:
        """Its own, if it was asked for by an alias."""
        return self["Id"]

    @property
    def state(self) -> str:
        if self["SubState"].startswith("auto-restart"):
            return FAILED
        return _STATES.get(self["ActiveState"], self["ActiveState"])

    @property
    def is_missing(self) -> bool:
        return self["LoadState"] == "not-found"

    @property
    def is_static(self) -> bool:
        """It cannot be enabled or disabled."""
        return self["UnitFileState"] in ("static", "transient")

    @property
    def started_by(self) -> list[str]:
        return " ".join(self[name] for name in ("WantedBy", "RequiredBy", "TriggeredBy")).split()

    @property
    def is_enabled(self) -> bool:
        if self.is_static or self["UnitFileState"] in ("generated", "indirect"):
            return bool(self.started_by)
        return self["UnitFileState"] == "enabled"


def show(names: Sequence[str]) -> dict[str, Unit]:
    output = call("systemctl", "show", f"--property={_PROPERTIES}", "--", *names).checked()
    blocks = (dict(line.partition("=")[::2] for line in block.splitlines()) for block in output.strip().split("\n\n"))
    return dict(zip(names, map(Unit, blocks), strict=True))


def show_one(name: str) -> Unit:
    return show([name])[name]


def after_its_job(unit: Unit) -> Unit:
    """One that is on its way up or down, as while the host boots, has not drifted."""
    deadline = time.monotonic() + SECONDS_FOR_A_JOB
    while unit["Job"] not in ("", "0") and time.monotonic() < deadline:
        time.sleep(0.2)
        unit = show_one(unit.name)
    return unit


def journal_of(name: str, since: float) -> str:
    call("journalctl", "--sync")
    options = (f"--unit={name}", f"--since=@{since:.6f}", f"--lines={JOURNAL_LINES}", "--output=cat", "--quiet")
    return call("journalctl", *options).said
