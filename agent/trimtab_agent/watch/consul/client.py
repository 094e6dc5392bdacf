"""Requests to one Consul agent: bounded in time and size, and never sent on to another address."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import aiohttp
import msgspec

from trimtab_agent.shared.looks import unscoped
from trimtab_agent.watch.consul.endpoint import UNIX, Endpoint
from trimtab_agent.watch.consul.shapes import Verdict
from trimtab_agent.watch.text import shown

CONNECT_SECONDS = 2.0
REQUEST_SECONDS = 5.0
MOST_BYTES = 32 * 1024 * 1024
_MOST_QUESTIONS = 64  # Consul's limit for one request


class Unreadable(Exception):
    """Its message is a sentence that holds no secret."""

    def __init__(self, why: str, status: int = 0) -> None:
        super().__init__(why)
        self.status = status  # of HTTP, if there was an answer

    @property
    def is_refusal(self) -> bool:
        """Consul lacks the route, or it or a proxy will not serve it."""
        return self.status in (400, 401, 403, 404, 405, 501)


def open_session(endpoint: Endpoint) -> aiohttp.ClientSession:
    """It takes no proxy from the environment and keeps no cookie."""
    connector: aiohttp.BaseConnector
    if endpoint.url.startswith(UNIX):
        connector = aiohttp.UnixConnector(endpoint.url.removeprefix(UNIX))
    else:
        connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        trust_env=False,
    )


@dataclass
class Consul:
    http: aiohttp.ClientSession
    endpoint: Endpoint
    filtered: bool = False  # Consul 1.11 and later say when they leave out what the token may not read
    partition: str = ""  # without it, the catalog answers for the token's own
    seconds: float | None = None  # for one request, and
    most_bytes: int | None = None  # for one answer, where the watcher's limits are too tight

    async def get(self, path: str, shape: Any, namespace: str = "") -> Any:
        if scope := {name: value for name, value in (("ns", namespace), ("partition", self.partition)) if value}:
            path += ("&" if "?" in path else "?") + urlencode(scope)
        return self._decode(await self._request("GET", path), shape)

    async def may_read(self, things: Sequence[tuple[str, str]]) -> list[bool] | None:
        """Asks about each (resource, scoped name), which writes nothing. None if this Consul will not say."""
        allowed = []
        for start in range(0, len(things), _MOST_QUESTIONS):
            batch = things[start : start + _MOST_QUESTIONS]
            body = [self._question(resource, *unscoped(name)) for resource, name in batch]
            try:
                answer = await self._request("POST", "internal/acl/authorize", msgspec.json.encode(body))
            except AclsOff:
                return [True] * len(things)
            except _UnknownToken:
                raise
            except Unreadable as error:
                if error.is_refusal:
                    return None
                raise
            allowed += [verdict.allow for verdict in self._decode(answer, list[Verdict])]
        return allowed if len(allowed) == len(things) else None

    def _question(self, resource: str, namespace: str, name: str) -> dict[str, str]:
        scope = {key: value for key, value in (("Namespace", namespace), ("Partition", self.partition)) if value}
        return {"Resource": resource, "Segment": name, "Access": "read", **scope}

    async def _request(self, method: str, path: str, body: bytes | None = None) -> bytes:
        endpoint = self.endpoint
        base = "http://localhost" if endpoint.url.startswith(UNIX) else endpoint.url
        most_bytes = self.most_bytes or MOST_BYTES
        tls = endpoint.tls if base.startswith("https") else None
        try:
            async with (
                asyncio.timeout(self.seconds or REQUEST_SECONDS),
                self.http.request(
                    method,
                    f"{base}/v1/{path}",
                    data=body,
                    headers=endpoint.headers,
                    ssl=tls or True,
                    server_hostname=(tls and endpoint.server_name) or None,
                    allow_redirects=False,
                ) as response,
            ):
                answer = bytearray()
                async for chunk in response.content.iter_any():
                    answer += chunk
                    if len(answer) > most_bytes:
                        raise Unreadable(f"{endpoint.url} sent an answer of over {most_bytes >> 20} MiB.")
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise Unreadable(f"{endpoint.url} {_describe(error)}.") from None
        if response.status != 200:
            raise self._refusal(response.status, path, answer[:4096].decode(errors="replace"))
        self.filtered |= response.headers.get("X-Consul-Results-Filtered-By-ACLs") == "true"
        return bytes(answer)

    def _refusal(self, status: int, path: str, said: str) -> Unreadable:
        """The body is matched but never repeated: a proxy's error page can quote the request's headers."""
        url = self.endpoint.url
        if 300 <= status < 400:
            return Unreadable(f"{url} answered with a redirect, which is not followed.", status)
        if status == 401 and "ACL support disabled" in said:
            return AclsOff(f"{url} has ACLs turned off.", status)
        if status == 403 and "ACL not found" in said:
            return _UnknownToken(f"{url} does not know the token: it is mistyped, deleted or expired.", status)
        if status == 403 and path == "agent/self":
            who = "the token" if self.endpoint.token else "a request with no token"
            return Unreadable(f"{url} refuses {who}, which likely lacks agent:read.", status)
        if status == 400 and "HTTPS" in said:
            return Unreadable(f"{url} speaks TLS, so its address must begin with https://.", status)
        if status >= 500 and any(words in said for words in ("No cluster leader", "No known Consul servers")):
            return Unreadable(f"{url} has no Consul server that leads.", status)
        return Unreadable(f"{url} answered HTTP {status} to /v1/{shown(path.partition('?')[0])}.", status)

    def _decode(self, answer: bytes, shape: Any) -> Any:
        try:
            return msgspec.json.decode(answer, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise Unreadable(f"{self.endpoint.url} does not answer as Consul does.", 200) from None


class AclsOff(Unreadable):
    pass


class _UnknownToken(Unreadable):
    pass


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "did not answer in time"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "no reason given")
        return f"shows a certificate that is not trusted ({reason})"
    if isinstance(error, aiohttp.ClientSSLError):
        return "does not speak TLS, or wants a client certificate"
    if isinstance(error, aiohttp.ClientConnectorDNSError | UnicodeError):
        return "has a name that does not resolve"
    if isinstance(error, aiohttp.ClientConnectorError) and error.errno:
        return f"cannot be reached ({os.strerror(error.errno).lower()})"
    return "closed the connection without a full answer; if it speaks TLS, it may want a client certificate"
