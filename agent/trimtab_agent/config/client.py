"""A run's requests to the server. They block, because a run forks and so may have no thread or event loop."""

import http.client
import socket
import ssl
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec

from trimtab_agent.config.folder import ConfigData
from trimtab_agent.runtime import identity as identities
from trimtab_agent.runtime import launch as launches
from trimtab_agent.runtime import trust
from trimtab_agent.runtime.errors import CannotRun, Unreachable
from trimtab_agent.runtime.identity import Identity
from trimtab_agent.shared import wire

R = TypeVar("R")
TIMEOUT = 10.0
SECONDS_TO_COMPILE = 60.0


def is_refusal(error: Unreachable) -> bool:
    """Whether Trimtab's server said no. A proxy's error page, or a server that is in trouble or busy, is an outage."""
    return bool(error.code) and error.status < 500 and error.code not in wire.NOT_NOW


class Client:
    def __init__(self, url: str, identity: Identity) -> None:
        self._url = url
        parts = urlsplit(url)
        self._prefix = parts.path + wire.PREFIX
        self._headers = {
            "Authorization": f"Bearer {identity.agent_id}:{identity.secret}",
            "Content-Type": "application/json",
        }
        self._connection = (
            http.client.HTTPSConnection(parts.netloc, context=trust.tls_context(identity.ca))
            if parts.scheme == "https"
            else http.client.HTTPConnection(parts.netloc)
        )

    def post(self, name: str, message: msgspec.Struct, reply: type[R], timeout: float = TIMEOUT) -> R:
        return self._decode(200, self._request("POST", name, msgspec.json.encode(message), timeout), reply)

    def download(self, digest: str) -> bytes:
        return self._request("GET", f"file/{digest}", None, TIMEOUT)

    def hang_up(self) -> None:
        """The next request connects again."""
        self._connection.close()

    def _request(self, method: str, name: str, body: bytes | None, timeout: float) -> bytes:
        was_idle = self._connection.sock is not None
        try:
            self._connection.timeout = TIMEOUT
            if not was_idle:
                self._connection.connect()
            self._connection.sock.settimeout(timeout)
            self._connection.request(method, self._prefix + name, body, self._headers)
            response = self._connection.getresponse()
            answer = response.read()
        except (OSError, http.client.HTTPException) as error:
            self.hang_up()
            if was_idle and not isinstance(error, TimeoutError):  # a server may close an idle connection
                return self._request(method, name, body, timeout)
            raise Unreachable(f"{self._url} {_describe(error)}") from None
        if response.status != 200:
            failure = self._decode(response.status, answer, wire.Failure)
            raise Unreachable(failure.message, failure.code, response.status)
        return answer

    def _decode(self, status: int, body: bytes, kind: type[R]) -> R:
        try:
            return msgspec.json.decode(body, type=kind)
        except msgspec.ValidationError as error:
            if status == 200:
                problem = f"This agent cannot read the server's {kind.__name__} ({error}). Upgrade the agent."
                raise Unreachable(problem, "bad-answer", status) from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass
        raise Unreachable(f"{self._url} answered HTTP {status}, and not as a Trimtab server does", status=status)


def client_for(folder: ConfigData) -> tuple[Client, launches.Launch]:
    """With how the agent was started. Raises CannotRun."""
    launch = folder.data.read(launches.FILE, launches.Launch)
    identity = folder.data.read(identities.FILE, identities.Identity)
    if launch is None or identity is None or not identity.host:
        raise CannotRun(f"No agent has joined a fleet from {folder.data.path}. Run one first, or name a SITE.yaml.")
    url = trust.checked_server_url(
        launch.server, pinned=False, allow_plain_http=launch.allow_plain_http, obeyed_by="apply"
    )
    return Client(url, identity), launch


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "did not answer in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"shows a certificate that this agent does not trust ({error.verify_message})"
    if isinstance(error, ssl.SSLError):
        return "did not complete a TLS exchange"
    if isinstance(error, socket.gaierror):
        return "has a name that does not resolve"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be reached ({error.strerror.lower()})"
    return "closed the connection without a whole answer"
