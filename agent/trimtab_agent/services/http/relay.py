"""Passes a call on to the server, with the caller's token and this host's identity."""

from collections.abc import Mapping

from aiohttp import web

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.link import TIMEOUT, Link
from trimtab_agent.shared import wire
from trimtab_agent.shared.credentials import ANONYMOUS_SECRET, consul_secret
from trimtab_agent.shared.text import is_one_line
from trimtab_agent.shared.tree import BadInput

_KEPT = ("content-type", "content-security-policy", "allow", "retry-after", "x-consul-", "x-trimtab-")


class Relay:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def pass_on(self, request: web.Request) -> web.Response:
        """With the server away, the answer is `no_server`."""
        if {".", ".."} & set(request.path.split("/")):
            raise BadInput('a path cannot have "." or ".." between its slashes')
        path = str(request.rel_url.without_query_params("token"))
        try:
            status, headers, body = await self.ask(request.method, path, secret_of(request), await request.read())
        except Unreachable as error:
            return no_server(error)
        return response_from(status, headers, body)

    async def ask(
        self, method: str, path: str, secret: str, body: bytes = b"", timeout: float = TIMEOUT, only_news: bool = False
    ) -> tuple[int, Mapping[str, str], bytes]:
        """Raises Unreachable, also when the server answers that it cannot do the work."""
        headers = self._link.credentials() | {"X-Consul-Token": passable(secret).strip() or ANONYMOUS_SECRET}
        if only_news:
            headers[wire.ONLY_NEWS_HEADER] = "true"
        if method in ("PUT", "DELETE"):  # which aiohttp would send again if the answer were lost
            method, headers[wire.METHOD_HEADER] = "POST", method
        status, answered, body = await self._link.request(method, path, headers, body or None, timeout)
        if status in (502, 503, 504):
            raise Unreachable(f"{self._link.url} answered HTTP {status}: {body[:300].decode(errors='replace')}")
        return status, answered, body


def secret_of(request: web.Request) -> str:
    return consul_secret(request.query, request.headers)


def passable(secret: str) -> str:
    if not is_one_line(secret):
        raise BadInput("the token holds characters that cannot be passed on")
    return secret


def response_from(status: int, headers: Mapping[str, str], body: bytes) -> web.Response:
    kept = {name: value for name, value in headers.items() if name.lower().startswith(_KEPT)}
    return web.Response(status=status, body=body, headers={**kept, "X-Content-Type-Options": "nosniff"})


def no_server(error: Unreachable) -> web.Response:
    """Consul's clients try again on a 500. On any other status they give up their locks at once."""
    text = f"No cluster leader: the agent needs the server for this, and cannot ask it now: {error}"
    return web.Response(status=500, text=text, headers={"X-Content-Type-Options": "nosniff"})
