"""Enrols the agent, opens its session and keeps it alive with heartbeats."""

import asyncio
import logging
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from trimtab_agent import __version__
from trimtab_agent.runtime import identity as identities
from trimtab_agent.runtime.errors import CannotRun, Unreachable, is_server_down
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.link import Link
from trimtab_agent.runtime.trust import fingerprint_of
from trimtab_agent.runtime.waiting import Backoff, Reconnection, wait_for
from trimtab_agent.shared import wire
from trimtab_agent.shared.abilities import ABILITIES
from trimtab_agent.shared.credentials import sha256, split_join_secret

log = logging.getLogger(__name__)


class Reporter(Protocol):
    """A feature whose state the server mirrors."""

    def digest(self) -> str:
        """Empty while the feature's own messages show that the two agree."""

    def report_all(self) -> None: ...


@dataclass(frozen=True)
class Joining:
    name: str
    address: str
    secret: str = field(repr=False)


class Presence:
    def __init__(self, link: Link, folder: DataFolder, joining: Joining, reporters: Mapping[str, Reporter]) -> None:
        self._link = link
        self._identity = link.identity
        self._folder = folder
        self._joining = joining
        self._join_key, self._fingerprint = split_join_secret(joining.secret)
        self._reporters = reporters
        self._reconnection = Reconnection()
        self._is_direct = False
        self._saved_datacenter = self._identity.datacenter
        self.tried = asyncio.Event()

    async def run(self) -> None:
        period = Backoff.LONGEST
        while True:
            try:
                if self._link.welcome is None:
                    await self._open_session()
                period = await self._beat()
            except CannotRun as error:
                self._link.problem = str(error)
                raise
            except Unreachable as error:
                self._link.mark_down(str(error))
                # Polls still get through to a server that cannot store heartbeats, but bring no news.
                self._link.doubted_since = self._link.doubted_since or time.monotonic()
                self.tried.set()
                if error.code and error.code not in wire.NOT_NOW:  # the server is there, and expects to be asked again
                    self._reconnection.reset(0)
                await self._wait_to_retry(self._reconnection.next(period, is_server_down(error, self._is_direct)))
            else:
                self.tried.set()
                await self._rest(period * random.uniform(0.9, 1.0))

    async def _wait_to_retry(self, seconds: float) -> None:
        """A long wait ends early if another request finds the server back."""
        floor = min(seconds, Backoff.LONGEST)
        await asyncio.sleep(floor)
        await wait_for(self._link.up, seconds - floor)

    async def _rest(self, seconds: float) -> None:
        """Until the next heartbeat is due, or sooner if another request finds the link down."""
        earliest = time.monotonic() + min(seconds, 1.0)
        await wait_for(self._link.down, seconds)
        if (early := earliest - time.monotonic()) > 0:
            await asyncio.sleep(early)

    async def leave(self) -> None:
        """Lets the next run start at once, wherever it is."""
        try:
            await self._link.exchange("goodbye", wire.Message(), wire.Message, timeout=1)
        except Unreachable:
            return

    async def _beat(self) -> float:
        digests = {name: digest for name, reporter in self._reporters.items() if (digest := reporter.digest())}
        reply = await self._link.send("heartbeat", wire.Heartbeat(digests), wire.HeartbeatReply)
        self._learn_datacenter(reply.datacenter)
        for name, reporter in self._reporters.items():
            if name in reply.out_of_step and reporter.digest() == digests.get(name):
                reporter.report_all()
        self._link.doubted_since = None if reply.blind_seconds is None else time.monotonic() - reply.blind_seconds
        self._reconnection.reset(reply.return_seconds)
        self._is_direct, self._link.return_seconds = reply.is_direct, reply.return_seconds
        self._link.slack = min(reply.return_seconds, reply.heartbeat_seconds)
        return reply.heartbeat_seconds

    def _learn_datacenter(self, name: str) -> None:
        """It is kept on disk, for a start while the server is away. A write that fails is tried at each heartbeat."""
        self._identity.datacenter = name
        if name != self._saved_datacenter:
            try:
                self._folder.write(identities.FILE, self._identity)
            except OSError as error:
                log.warning("Cannot save the datacenter's name, %s: %s.", name, error.strerror)
            else:
                self._saved_datacenter = name

    def _has_unused_join_secret(self) -> bool:
        """The secret that enrolled this agent does not count, or a retired host would walk straight back in."""
        return bool(self._join_key) and sha256(self._join_key) != self._identity.joined_with

    async def _open_session(self) -> None:
        pin_differs = self._fingerprint and self._fingerprint != fingerprint_of(self._identity.ca)
        if pin_differs and self._link.url.startswith("https"):
            await self._link.pin(self._fingerprint)
            self._folder.write(identities.FILE, self._identity)
        if not self._identity.host:
            await self._enrol()
        hello = wire.Hello(
            session=self._link.session,
            run=self._identity.run,
            machine=identities.machine_fingerprint(),
            place=identities.place_fingerprint(self._folder),
            address=self._joining.address,
            version=__version__,
            abilities=ABILITIES,
        )
        try:
            self._link.welcome = await self._link.exchange("hello", hello, wire.Welcome)
        except Unreachable as error:
            if error.code in (wire.REVOKED, wire.UNKNOWN_AGENT) and self._has_unused_join_secret():
                self._identity.renew()
                self._folder.write(identities.FILE, self._identity)
            elif error.code == wire.REVOKED:
                raise CannotRun(str(error)) from None
            raise
        self._learn_datacenter(self._link.welcome.datacenter)
        for reporter in self._reporters.values():
            reporter.report_all()

    async def _enrol(self) -> None:
        enrol = wire.Enrol(
            join_key=self._join_key,
            agent_id=self._identity.agent_id,
            secret=self._identity.secret,
            name=self._joining.name,
            machine=identities.machine_fingerprint(),
            address=self._joining.address,
        )
        try:
            welcome = await self._link.exchange("enrol", enrol, wire.Welcome)
        except Unreachable as error:
            if error.code == wire.JOIN_REFUSED:
                raise CannotRun(str(error)) from None
            raise
        self._identity.host, self._identity.joined_with = welcome.host, sha256(self._join_key)
        self._folder.write(identities.FILE, self._identity)
