"""Keeps in memory whether Trimtab is blind, so that each answer can say so at no cost."""

import time

from apps.core import sight
from apps.core.live import read_database
from apps.core.storage import duties


class Lookout:
    def __init__(self) -> None:
        self._why = ""
        self._saw_at = time.monotonic()

    async def look(self) -> None:
        self._why = await read_database(sight.why_blind)
        if not self._why:
            self._saw_at = time.monotonic()

    def why_blind(self) -> str:
        return duties.trouble() or self._why

    def blind_seconds(self) -> float | None:
        return time.monotonic() - self._saw_at if self.why_blind() else None

    def headers(self) -> dict[str, str]:
        why = self.why_blind()
        return {"X-Trimtab-Stale": "true", "X-Trimtab-Cannot-Tell": why} if why else {}
