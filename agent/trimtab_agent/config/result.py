"""What a run amounts to."""

import time
from typing import Any

import msgspec

from trimtab_agent.shared import runs
from trimtab_agent.shared.masking import Mask
from trimtab_agent.shared.runs import Event, Leftover
from trimtab_agent.shared.text import storable

PAUSED, NO_REVISION = "paused", "no_revision"
FROM_FILE = "file"  # the trigger of a run that has no server


class Result(msgspec.Struct, kw_only=True):
    """A run fills it in as it goes."""

    trigger: str = "apply"
    started: float = msgspec.field(default_factory=time.time)
    finished: float = 0
    environment: str = ""
    rollout: int = 0
    revision: str = ""
    order: int = 0
    noop: bool = False
    cached_since: float | None = None
    outage: str = ""  # why the server could not be reached
    paused: str = ""  # why nothing was run
    resources: int = 0
    apply_seconds: float = 0  # for the resources alone
    events: list[Event] = []
    error: str = ""
    warnings: list[str] = []
    loop: list[str] = []
    traced: list[int] = []
    leftovers: list[Leftover] = []
    left: bool = False
    gone: list[str] = []
    restart_unit: str = ""

    @property
    def counts(self) -> dict[str, int]:
        return runs.count(self.events)

    @property
    def state(self) -> str:
        if self.paused:
            return PAUSED
        state = runs.state_of(self.counts, self.error)
        has_catalog = self.rollout or self.outage or self.trigger == FROM_FILE
        return state if has_catalog or state == runs.FAILED else NO_REVISION

    def conceal(self, mask: Mask) -> None:
        self.events = [mask.event(event) for event in self.events]
        self.error, self.warnings = mask.message(self.error), [mask(warning) for warning in self.warnings]

    def as_json(self) -> dict[str, Any]:
        return {"state": self.state, "counts": self.counts} | storable_json(msgspec.to_builtins(self))


def storable_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {storable_json(key): storable_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable_json(item) for item in value]
    return storable(value) if isinstance(value, str) else value
