"""What the type package needs of apt and of dnf."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from trimtab_agent.config.engine.setting import ToolFailed
from trimtab_agent.config.resources.tools import Answer, call
from trimtab_agent.shared.resources import Package

SECONDS_BETWEEN_TRIES = 1.0


class Refused(ToolFailed):
    """A transaction cannot be made as asked. One with fewer packages may."""


class Unavailable(Refused):
    """As the package lists are now."""


@dataclass(frozen=True)
class Installed:
    versions: tuple[str, ...] = ()  # each way to write it, the usual one first; none for a virtual package
    is_whole: bool = True  # or else its installation or removal was never finished


class Manager(ABC):
    environment: ClassVar[Mapping[str, str]] = {}
    lock_messages: ClassVar[tuple[str, ...]]

    def __init__(self, seconds: float, noop: bool, warn: Callable[[ToolFailed], None]) -> None:
        self.seconds, self.noop, self.warn = seconds, noop, warn

    @abstractmethod
    def query(self, packages: Sequence[Package]) -> dict[str, Installed]:
        """By name, without those that are not installed."""

    @abstractmethod
    def wait_until_idle(self) -> bool:
        """Whether another program was at work on the packages."""

    @abstractmethod
    def prepare(self, packages: Sequence[Package]) -> None:
        """Before `check`, in a run that is no preview."""

    @abstractmethod
    def check(self, packages: Sequence[Package]) -> None:
        """Changes no package. Raises Refused, also if the transaction would remove any but these."""

    @abstractmethod
    def commit(self, packages: Sequence[Package]) -> Answer: ...

    def call(self, *arguments: str) -> Answer:
        """Tries again while another program holds a lock. apt's own option waits for only one of its three."""
        deadline = time.monotonic() + self.seconds
        while True:
            answer = call(*arguments, seconds=self.seconds, env=self.environment)
            if not (answer.status and any(each in answer.errors for each in self.lock_messages)):
                return answer
            if time.monotonic() >= deadline:
                raise self.still_locked(answer.said)
            time.sleep(SECONDS_BETWEEN_TRIES)

    def still_locked(self, said: str) -> ToolFailed:
        return ToolFailed(f"Another program still held the package lock after {self.seconds:g} s.", said)
