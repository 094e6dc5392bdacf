"""A state that rests on agents' reports is shown as unknown while Trimtab would not notice a change in it."""

from functools import cached_property
from typing import Any, Self, TypeVar

from django.db import models

from apps.core import sight

Row = TypeVar("Row", bound=models.Model)
UNKNOWN = "unknown"


class Observed:
    """For a model with a `state` and a `reason`."""

    NEEDS_SIGHT: tuple[str, ...]  # the states that claim that all is as asked
    state: Any
    reason: Any

    @cached_property
    def is_blind(self) -> bool:
        return bool(sight.why_blind())

    @property
    def is_in_doubt(self) -> bool:
        return self.state in self.NEEDS_SIGHT and self.is_blind

    @property
    def shown_state(self) -> str:
        return UNKNOWN if self.is_in_doubt else self.state

    @property
    def shown_reason(self) -> str:
        """Tenants read it, so it leaves the cause to the banner and the health check."""
        if self.is_in_doubt:
            return f"Trimtab has trouble of its own, and cannot tell. It was last known as {self.state}."
        return self.reason


class ObservedQuerySet(models.QuerySet[Row]):
    def for_showing(self) -> Self:
        """Asks once for all rows, as of this call: so not for a class attribute."""
        return self.annotate(is_blind=models.Value(bool(sight.why_blind())))

    def shown_as(self, states: list[str]) -> Self:
        doubted = self.model.NEEDS_SIGHT if sight.why_blind() else ()  # type: ignore[attr-defined]
        return self.filter(state__in={*states, *doubted} if UNKNOWN in states else {*states}.difference(doubted))
