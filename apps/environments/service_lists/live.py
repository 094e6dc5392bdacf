"""The web process's watch on the lists. It is no job, since it must act at once, and while workers are away."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from apps.core.live import ChangeFeed, DatabaseThreads
from apps.core.storage import duties
from apps.environments.models import LISTS_TOPIC
from apps.environments.service_lists import updates
from apps.environments.service_lists.decisions import Pace
from trimtab_agent.shared.catalog import service_topic

REST_SECONDS = 0.05  # after each look, so that a burst of commits shares the next
LONG_BLIND_SECONDS = 30
# Going blind, and seeing again, move no topic. Only the second is urgent, since a change may have been held back.
SECONDS_WHILE_BLIND, SECONDS_WHILE_SEEING = 0.5, 10.0


class _Comparison(NamedTuple):
    list_index: int
    service_index: int
    was_blind: bool
    was_blind_long: bool


@dataclass
class _Watched:
    topic: str
    index: int  # the list's
    pace: Pace = field(default_factory=Pace)
    compared_at: _Comparison | None = None


class ListWatch:
    def __init__(self, feed: ChangeFeed, blind_seconds: Callable[[], float | None]) -> None:
        self._feed = feed
        self._blind_seconds = blind_seconds
        self._database = DatabaseThreads(1)
        self._loaded_at = self._looked_at = 0
        self._lists: dict[int, _Watched] = {}

    async def wait(self) -> None:
        """Until a list or its service has changed, or a change that was put off is due."""
        topics = {LISTS_TOPIC, *(each.topic for each in self._lists.values())}
        if duties.trouble():
            await asyncio.sleep(SECONDS_WHILE_BLIND)
        elif not self._feed.has_moved(topics, self._looked_at):
            now, never = time.monotonic(), asyncio.get_running_loop().create_future()
            longest = SECONDS_WHILE_BLIND if self._is_held() else SECONDS_WHILE_SEEING
            seconds = min([longest, *(each.pace.due_at - now for each in self._lists.values())])
            await self._feed.wait(topics, seconds, hung_up=never)

    def _is_held(self) -> bool:
        """A comparison may have found Trimtab blind before this process has heard of it."""
        was_blind = any(each.compared_at and each.compared_at.was_blind for each in self._lists.values())
        return was_blind or self._blind_seconds() is not None

    async def look(self) -> None:
        """Asks nothing of the database until a list's service has changed."""
        if duties.trouble():  # this process cannot read or write, and another may
            return
        self._looked_at = self._feed.index
        await self._load()
        now, blind_for = time.monotonic(), self._blind_seconds()
        is_long = (blind_for or 0) > LONG_BLIND_SECONDS
        due = {}
        for key, watched in self._lists.items():
            indexes = watched.index, self._feed.index_of(watched.topic)
            if watched.compared_at == _Comparison(*indexes, blind_for is not None, is_long):
                watched.pace.compared()
            elif watched.pace.is_due(now):
                due[key] = indexes
        if due:
            was_blind = await self._database(lambda: updates.update(due, is_long))
            for key, indexes in due.items():
                self._lists[key].compared_at = _Comparison(*indexes, was_blind, is_long)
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
