"""`--watch-consul`: looks at this host's Consul agent once a heartbeat, and tells the server what it saw."""

import asyncio
import logging
import os

from trimtab_agent.runtime.errors import CannotRun, Unreachable
from trimtab_agent.runtime.link import Link
from trimtab_agent.shared import looks, wire
from trimtab_agent.shared.looks import Look, LookReply
from trimtab_agent.watch.consul.client import Consul, open_session
from trimtab_agent.watch.consul.endpoint import BadSetting, from_environment
from trimtab_agent.watch.consul.reader import ONE_OF_MANY_LOOKS, look_at
from trimtab_agent.watch.text import shown

log = logging.getLogger(__name__)


class ConsulPush:
    def __init__(self, link: Link, address: str) -> None:
        try:
            from_environment(address, os.environ)
        except BadSetting as error:
            raise CannotRun(f"--watch-consul: {error}") from None
        self._link = link
        self._address = address
        self._ask_about: tuple[str, ...] = ()
        self._delivered: Look | None = None
        self._unsent = 0
        self.status = "not looked at yet"

    async def run(self) -> None:
        while True:
            await self._link.up.wait()
            look = await self._look()
            self._tell(_summary(look) + await self._send(look))
            await asyncio.sleep(self._link.welcome.heartbeat_seconds if self._link.welcome else 1)

    async def _look(self) -> Look:
        try:
            endpoint = from_environment(self._address, os.environ)  # afresh, for a token or certificate that rotates
            async with open_session(endpoint) as http:
                consul = Consul(http, endpoint)
                return await look_at(consul, consul, ONE_OF_MANY_LOOKS, self._ask_about)
        except BadSetting as error:
            return Look(looks.UNOBSERVED, str(error))
        except Exception as error:  # watching must not take the host's own services down with it
            return Look(looks.UNOBSERVED, f"The look broke off with {type(error).__name__}.")

    async def _send(self, look: Look) -> str:
        """Returns what kept it from the server, if anything."""
        self._unsent += 1
        is_quiet = look.coverage == looks.OBSERVED and not look.troubles
        if is_quiet and look == self._delivered and self._unsent < looks.QUIET_LOOKS:
            return ""
        self._delivered = None
        try:
            reply = await self._link.send("consul", look, LookReply, may_be_refused=True)
        except Unreachable as error:
            if error.status and error.code not in wire.NOT_NOW and look.troubles:
                # Likely too large for a proxy. The last clean look must not stand.
                await self._send(Look(looks.UNOBSERVED, f"Its report was refused with HTTP {error.status}."))
            return f" The server has not taken this: {error}"
        self._ask_about, self._delivered, self._unsent = reply.ask_about, look, 0
        return ""

    def _tell(self, status: str) -> None:
        if status != self.status:
            log.info("Consul: %s", status)
        self.status = status


def _summary(look: Look) -> str:
    if look.coverage == looks.UNOBSERVED:
        return f"could not tell. {look.why}"
    count = sum(trouble.kind in looks.DIFFERENCES for trouble in look.troubles)
    return f"watching {shown(look.node)}; differences from the catalog: {count}. {look.why}".rstrip()
