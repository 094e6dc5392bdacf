"""Commands and runs are other processes, which leave word in the data folder. This wakes the loops that want it."""

import asyncio
import itertools

from trimtab_agent.config.drift.polls import file_stamp
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.runtime.link import Link

LOOK_SECONDS = 0.25
LOOKS_BETWEEN_WAKINGS = 8  # with no news, for what leaves no mark on a folder, such as the end of a pause


class FolderNews:
    def __init__(self, folder: ConfigData, link: Link) -> None:
        # Files here are replaced and never edited, so each change shows on its folder.
        self._folders = [str(path) for path in (folder.path, folder.services, folder.outbox)]
        self._link = link
        self._listeners: list[asyncio.Event] = []

    def listener(self) -> asyncio.Event:
        """Clear it before each look."""
        self._listeners.append(event := asyncio.Event())
        return event

    def wake(self) -> None:
        for event in self._listeners:
            event.set()

    async def run(self) -> None:
        earlier = None
        for look in itertools.count():
            present = [*map(file_stamp, self._folders), self._link.up.is_set(), self._link.welcome]
            if present != earlier or look % LOOKS_BETWEEN_WAKINGS == 0:
                self.wake()
            earlier = present
            await asyncio.sleep(LOOK_SECONDS)
