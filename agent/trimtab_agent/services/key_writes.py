"""Takes writes of keys to the server, one message at a time. Those that wait together share the next."""

import asyncio
from collections.abc import Sequence

import msgspec

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.link import TIMEOUT, Link
from trimtab_agent.services.http.relay import Relay
from trimtab_agent.shared import wire
from trimtab_agent.shared.kv import WRITES

MOST_TOGETHER = 64
FULL_BYTES = 64 * 1024  # a message that has reached it takes no more, so that none keeps the server's lock for long
GATHER_SECONDS = 0.001  # after a shared message, so that busy callers share one commit, and not two in turn
_Answer = asyncio.Future[wire.KeyWritten | Unreachable]


class KeyWrites:
    def __init__(self, link: Link, relay: Relay) -> None:
        self._link, self._relay = link, relay
        self._waiting: dict[_Answer, bytes] = {}  # the oldest first
        self._sender: asyncio.Task[None] | None = None

    async def write(self, write: wire.KeyWrite) -> wire.KeyWritten:
        """Raises Unreachable. The limit includes the wait: a late `true` could be for a lock that has passed on."""
        if any(each.verb not in WRITES for each in write.operations):  # its answer can be large, and may need no lock
            return (await self._send([msgspec.json.encode(write)]))[0]
        answer: _Answer = asyncio.get_running_loop().create_future()
        self._waiting[answer] = msgspec.json.encode(write)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._keep_sending())
        try:
            async with asyncio.timeout(TIMEOUT):
                written = await answer
        except TimeoutError:
            raise Unreachable(f"{self._link.url} did not answer in time") from None
        finally:
            self._waiting.pop(answer, None)
        if isinstance(written, Unreachable):
            raise Unreachable(str(written))
        return written

    async def _keep_sending(self) -> None:
        while group := self._next_group():
            results: Sequence[wire.KeyWritten | Unreachable]
            try:
                results = await self._send(list(group.values()))
            except Unreachable as error:
                results = [error] * len(group)
            for number, answer in enumerate(group):
                if not answer.done():
                    answer.set_result(results[number])
            if len(group) > 1:
                await asyncio.sleep(GATHER_SECONDS)

    def _next_group(self) -> dict[_Answer, bytes]:
        group: dict[_Answer, bytes] = {}
        size = 0
        while self._waiting and len(group) < MOST_TOGETHER and size < FULL_BYTES:
            answer = next(iter(self._waiting))
            group[answer] = self._waiting.pop(answer)
            size += len(group[answer])
        return group

    async def _send(self, writes: list[bytes]) -> list[wire.KeyWritten]:
        status, _, body = await self._relay.ask("POST", f"/v1/{wire.KEY_WRITES_PATH}", "", b"[%b]" % b",".join(writes))
        if status != 200:
            return [wire.KeyWritten(status, body)] * len(writes)
        return self._link.decode(status, body, list[wire.KeyWritten])
