"""The agent's requests to the server, and whether they get through."""

import asyncio
import logging
import os
import secrets
from collections.abc import Mapping
from typing import TypeVar

import aiohttp
import msgspec

from trimtab_agent.runtime import trust
from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.identity import Identity
from trimtab_agent.shared import wire

log = logging.getLogger(__name__)
TIMEOUT = 5.0
R = TypeVar("R")


class Link:
    def __init__(self, url: str, identity: Identity, http: aiohttp.ClientSession) -> None:
        self.url = url
        self.identity = identity
        self.session = secrets.token_hex(16)
        self.welcome: wire.Welcome | None = None  # set while the server accepts this session
        self.problem = "not connected yet"
        self.down = asyncio.Event()
        self.down.set()
        self.up = asyncio.Event()
        self._http = http
        self._tls = trust.tls_context(identity.ca) if url.startswith("https") else None

    async def pin(self, fingerprint: str) -> None:
        """Fetches the CA over a connection that is not trusted yet. The fingerprint vouches for it."""
        _, _, body = await self.request("GET", wire.PREFIX + "ca", verify=False)
        self.identity.ca = trust.checked_ca(body.decode(errors="replace"), fingerprint)
        self._tls = trust.tls_context(self.identity.ca)

    async def send(self, name: str, message: wire.Message, reply: type[R], timeout: float = TIMEOUT) -> R:
        """One message within the session."""
        if self.welcome is None:
            raise Unreachable(self.problem)
        try:
            answer = await self.exchange(name, message, reply, timeout)
        except Unreachable as error:
            if error.code in (wire.NO_SESSION, wire.REVOKED, wire.UNKNOWN_AGENT):
                self.welcome = None
            self.mark_down(str(error))
            raise
        self.mark_up()
        return answer

    async def exchange(self, name: str, message: wire.Message, reply: type[R], timeout: float = TIMEOUT) -> R:
        headers = {
            "Authorization": f"Bearer {self.identity.agent_id}:{self.identity.secret}",
            "Content-Type": "application/json",
            wire.SESSION_HEADER: self.session,
        }
        status, _, body = await self.request("POST", wire.PREFIX + name, headers, msgspec.json.encode(message), timeout)
        try:
            if status == 200:
                return msgspec.json.decode(body, type=reply)
            failure = msgspec.json.decode(body, type=wire.Failure)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise Unreachable(f"{self.url} answered HTTP {status}, and not as a Trimtab server does") from None
        raise Unreachable(failure.message, failure.code)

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
                return response.status, response.headers, await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"{self.url} {_describe(error, plain=self._tls is None)}") from None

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


def _describe(error: Exception, *, plain: bool) -> str:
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
    return "closed the connection without an answer" + ("; if it speaks TLS, use https://" if plain else "")
