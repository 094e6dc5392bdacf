"""The web process's watch on the lists. It is no job, since it must act at once, and while workers are away."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from apps.core.live import ChangeFeed, DatabaseThreads
from apps.core.storage import duties
from apps.environments.models import LISTS_TOPIC
from apps.environments.service_lists import updates
from apps.environments.service_lists.decisions import Pace
from trimtab_agent.shared.catalog import service_topic

LOOK_SECONDS = 0.1
LONG_BLIND_SECONDS = 30


@dataclass
class _Watched:
    topic: str
    index: int  # the list's
    pace: Pace = field(default_factory=Pace)
    compared_at: tuple[int, int, bool, bool] | None = None  # both indexes, and how blind Trimtab was


class ListWatch:
    def __init__(self, feed: ChangeFeed, blind_seconds: Callable[[], float | None]) -> None:
        self._feed = feed
        self._blind_seconds = blind_seconds
        self._database = DatabaseThreads(1)
        self._loaded_at = 0
        self._lists: dict[int, _Watched] = {}

    async def look(self) -> None:
        """Asks nothing of the database until a list's service has changed."""
        if duties.trouble():  # this process cannot read or write, and another may
            return
        await self._load()
        now, blind_for = time.monotonic(), self._blind_seconds()
        is_long = (blind_for or 0) > LONG_BLIND_SECONDS
        due = {}
        for key, watched in self._lists.items():
            indexes = watched.index, self._feed.index_of(watched.topic)
            if watched.compared_at != (*indexes, blind_for is not None, is_long) and watched.pace.is_due(now):
                due[key] = indexes
        if due:
            was_blind = await self._database(lambda: updates.update(due, is_long))
            for key, indexes in due.items():
                self._lists[key].compared_at = (*indexes, was_blind, is_long)
                self._lists[key].pace.compared()

    async def _load(self) -> None:
        if (index := self._feed.index_of(LISTS_TOPIC)) == self._loaded_at:
            return
        rows = await self._database(updates.followed_lists)
        self._lists = {
            row.pk: self._lists.get(row.pk) or _Watched(service_topic(row.service), row.index) for row in rows
        }
        self._loaded_at = index
        for row in rows:
            if (watched := self._lists[row.pk]).index != row.index:  # whichever process stored it, so all keep one pace
                watched.index = row.index
                watched.pace.changed(time.monotonic())
