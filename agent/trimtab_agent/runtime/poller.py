"""The one long poll that brings all that the server has for this host."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.link import TIMEOUT, Link
from trimtab_agent.runtime.waiting import Backoff, first_of, wait_for
from trimtab_agent.shared import wire


class Section(Protocol):
    """One feature's part of the poll."""

    def following(self) -> dict[str, Any]:
        """Its fields of `wire.Poll`."""

    def receive(self, reply: wire.PollReply) -> None: ...


class Poller:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._callers: list[asyncio.Future[Unreachable | None]] = []
        self._called = asyncio.Event()
        self._interruption: asyncio.Task[None] | None = None
        self.current = False  # whether a change on the server would reach this agent now

    async def refresh(self) -> None:
        """Returns once a poll that began after this call has been answered, or raises Unreachable."""
        caller = asyncio.get_running_loop().create_future()
        self._callers.append(caller)
        self._called.set()
        if error := await caller:
            raise Unreachable(str(error))

    async def run(self, sections: Sequence[Section]) -> None:
        try:
            await self._follow(sections)
        finally:
            if self._interruption:
                self._interruption.cancel()

    async def _follow(self, sections: Sequence[Section]) -> None:
        backoff = Backoff()
        while True:
            callers, self._callers = self._callers, []
            self._called.clear()
            following = {key: value for section in sections for key, value in section.following().items()}
            try:
                reply = await (self._park(following) if self.current and not callers else self._ask(0, following))
            except Unreachable as error:
                self.current = False
                _answer(callers, error)
                await self._pause(backoff.longest() if error.code in wire.NOT_NOW else backoff.next())
                continue
            if reply is not None:
                backoff.reset()
                self.current = True
                for section in sections:
                    section.receive(reply)
                _answer(callers, None)

    async def _pause(self, seconds: float) -> None:
        """Heartbeats find out when the server is back. To poll meanwhile would double a fleet's handshakes."""
        if self._link.welcome is not None:
            await wait_for(self._called, seconds)
        await first_of(self._called, self._link.up)

    async def _ask(self, wait: float, following: dict[str, Any]) -> wire.PollReply:
        return await self._link.send("poll", wire.Poll(wait=wait, **following), wire.PollReply, wait + TIMEOUT)

    async def _park(self, following: dict[str, Any]) -> wire.PollReply | None:
        """Returns None when a caller wants a fresh poll instead."""
        poll = asyncio.create_task(self._ask(wire.LONGEST_POLL, following))
        if self._interruption is None or self._interruption.done():  # else the last poll's serves again
            self._interruption = asyncio.create_task(first_of(self._called, self._link.down))
        try:
            await asyncio.wait([poll, self._interruption], return_when=asyncio.FIRST_COMPLETED)
            if poll.done():
                return poll.result()
        finally:
            poll.cancel()
        if self._link.down.is_set():
            raise Unreachable(self._link.problem)
        return None


def _answer(callers: list[asyncio.Future[Unreachable | None]], error: Unreachable | None) -> None:
    for caller in callers:
        if not caller.done():
            caller.set_result(error)
