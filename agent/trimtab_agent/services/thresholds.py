"""Holds a check's status until enough probes in a row agree."""

from trimtab_agent.shared.definitions import CheckDefinition
from trimtab_agent.shared.services import Status, worst


class Streak:
    """As in Consul, a warning counts as a success. Unlike there, a failure never makes a status better."""

    def __init__(self, definition: CheckDefinition) -> None:
        self._definition = definition
        self._successes = self._failures = 0

    def status_after(self, result: Status, before: Status | None) -> Status:
        """`before` is None while no recent probe backs the status. There is then nothing to hold."""
        if result == "critical":
            self._successes, self._failures = 0, self._failures + 1
        else:
            self._successes, self._failures = self._successes + 1, 0
        if before is None or self._successes >= self._definition.success_before_passing:
            return result
        if self._successes or self._failures >= self._definition.failures_before_critical:
            return worst((before, result))
        return worst((before, "warning")) if self._failures >= self._definition.failures_before_warning else before
