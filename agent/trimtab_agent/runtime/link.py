"""The agent's requests to the server, and whether they get through."""

import asyncio
import contextlib
import errno
import logging
import os
import random
import secrets
from collections.abc import AsyncGenerator, Mapping
from typing import TypeVar

import aiohttp
import msgspec

from trimtab_agent.runtime import trust
from trimtab_agent.runtime.errors import NobodyListens, Unreachable
from trimtab_agent.runtime.identity import Identity
from trimtab_agent.runtime.waiting import first_of, wait_for
from trimtab_agent.shared import wire

log = logging.getLogger(__name__)
TIMEOUT = 5.0
IDLE_TIMEOUT = 30.0
NO_SUCH_CALL = "no-such-call"  # from a server that is older than this agent
R = TypeVar("R")


class Link:
    def __init__(self, url: str, identity: Identity, http: aiohttp.ClientSession) -> None:
        self.url = url
        self.identity = identity
        self.session = secrets.token_hex(16)
        self.welcome: wire.Welcome | None = None  # set while the server accepts this session
        self.problem = "not connected yet"
        # Seconds added to each message's time limit. A timeout costs new handshakes, so in a large fleet one short
        # stall of the server would otherwise bring on a longer one.
        self.slack = 0.0
        self.return_seconds = 0.0  # over which a large fleet returns after an outage
        self.doubted_since: float | None = None  # while the server answers, but cannot vouch for what it says
        self.down = asyncio.Event()
        self.down.set()
        self.up = asyncio.Event()
        self._http = http
        self._has_answered = False
        self._tls = trust.tls_context(identity.ca) if url.startswith("https") else None

    async def pin(self, fingerprint: str) -> None:
        """Fetches the CA over a connection that is not trusted yet. The fingerprint vouches for it."""
        _, _, body = await self.request("GET", wire.PREFIX + "ca", verify=False)
        self.identity.ca = trust.checked_ca(body.decode(errors="replace"), fingerprint)
        self._tls = trust.tls_context(self.identity.ca)

    async def send(
        self, name: str, message: msgspec.Struct, reply: type[R], timeout: float = TIMEOUT, may_be_refused: bool = False
    ) -> R:
        """One message within the session. With `may_be_refused`, a refusal of it alone leaves the link up.

        So does "not now": to drop the poll and come back would only add to the server's load.
        """
        if self.welcome is None:
            raise Unreachable(self.problem)
        try:
            answer = await self.exchange(name, message, reply, timeout + self.slack)
        except Unreachable as error:
            if error.code in (wire.NO_SESSION, wire.REVOKED, wire.UNKNOWN_AGENT):
                self.welcome = None
            elif error.code in wire.NOT_NOW or (may_be_refused and error.code):
                raise
            self.mark_down(str(error))
            raise
        self.mark_up()
        return answer

    async def exchange(self, name: str, message: msgspec.Struct, reply: type[R], timeout: float = TIMEOUT) -> R:
        headers = self.credentials() | {"Content-Type": "application/json"}
        status, _, body = await self.request("POST", wire.PREFIX + name, headers, msgspec.json.encode(message), timeout)
        if status != 200:
            raise self._failure(status, body)
        return self.decode(status, body, reply)

    async def download(self, name: str) -> AsyncGenerator[bytes, None]:
        """A file of any size. It may take as long as it needs, while bytes keep coming."""
        try:
            async with self._http.get(
                self.url + wire.PREFIX + name,
                headers=self.credentials(),
                ssl=self._tls or True,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(connect=IDLE_TIMEOUT, sock_read=IDLE_TIMEOUT),
            ) as response:
                if response.status != 200:
                    raise self._failure(response.status, await response.read())
                async for chunk in response.content.iter_any():
                    yield chunk
        except aiohttp.ClientPayloadError:
            raise Unreachable(f"{self.url} broke off the download") from None
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"{self.url} {self._describe(error)}") from None

    async def request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        timeout: float = TIMEOUT,
        verify: bool = True,
    ) -> tuple[int, Mapping[str, str], bytes]:
        tls = verify and (self._tls or True)
        try:
            async with (
                asyncio.timeout(timeout),
                self._http.request(
                    method, self.url + path, headers=headers, data=body, ssl=tls, allow_redirects=False
                ) as response,
            ):
                self._has_answered = True
                return response.status, response.headers, await response.read()
        except (aiohttp.ClientError, OSError) as error:
            kind = NobodyListens if getattr(error, "errno", None) == errno.ECONNREFUSED else Unreachable
            raise kind(f"{self.url} {self._describe(error)}") from None

    async def wait_to_resend(self, due: asyncio.Event, seconds: float, error: Unreachable) -> None:
        """Until there is more to send, or else at least this long and until heartbeats find the server back.

        In a large fleet, retries must not keep a busy server so. But an agent with news goes ahead of its turn: news
        costs the server least while few watchers are back.
        """
        await wait_for(due, seconds + (random.uniform(0, self.slack / 2) if error.code in wire.NOT_NOW else 0))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.return_seconds * random.uniform(0.1, 0.2) or None):
                await first_of(due, self.up)

    def mark_up(self) -> None:
        if self.problem:
            log.info("Connected to %s as %s.", self.url, self.identity.host)
        self.problem = ""
        self.down.clear()
        self.up.set()

    def mark_down(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("Not connected: %s", problem)
        self.problem = problem
        self.up.clear()
        self.down.set()

    def _describe(self, error: Exception) -> str:
        return _describe(error, may_want_tls=self._tls is None and not self._has_answered)

    def credentials(self) -> dict[str, str]:
        bearer = f"Bearer {self.identity.agent_id}:{self.identity.secret}"
        return {"Authorization": bearer, wire.SESSION_HEADER: self.session}

    def _failure(self, status: int, body: bytes) -> Unreachable:
        failure = self.decode(status, body, wire.Failure)
        return Unreachable(failure.message, failure.code, status)

    def decode(self, status: int, body: bytes, kind: type[R]) -> R:
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError):
            problem = f"{self.url} answered HTTP {status}, and not as a Trimtab server does"
            raise Unreachable(problem, status=status) from None


def _describe(error: Exception, *, may_want_tls: bool) -> str:
    if isinstance(error, TimeoutError):
        return "did not answer in time"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "not trusted")
        return f"shows a certificate that this agent does not trust ({reason})"
    if isinstance(error, aiohttp.ClientSSLError):
        return "does not speak TLS; check the scheme and port of --server"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "has a name that does not resolve"
    if isinstance(error, aiohttp.ClientConnectorError) and error.errno:
        return f"cannot be reached ({os.strerror(error.errno).lower()})"
    return "closed the connection without an answer" + ("; if it speaks TLS, use https://" if may_want_tls else "")
