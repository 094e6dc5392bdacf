"""One run of a check that probes its service."""

import asyncio
import contextlib
import errno
import os
import signal
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp

from trimtab_agent import __version__
from trimtab_agent.runtime.waiting import wait_for
from trimtab_agent.services import impairments
from trimtab_agent.shared.addresses import split_address
from trimtab_agent.shared.definitions import CheckDefinition
from trimtab_agent.shared.services import Impairment, Status
from trimtab_agent.shared.text import MAX_OUTPUT_BYTES

_TIMEOUT, _SCRIPT_TIMEOUT = 10.0, 30.0
_VERBS = {"tcp": "TCP connect", "udp": "UDP connect", "grpc": "gRPC check", "h2ping": "HTTP/2 ping"}
# IP_RECVERR and IPV6_RECVERR. Without them Linux tells of a closed port, but not of a host that is gone.
_REPORT_ALL_ERRORS = {socket.AF_INET: (socket.IPPROTO_IP, 11), socket.AF_INET6: (socket.IPPROTO_IPV6, 25)}
_SHORTAGES = (errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN)
_SPARE_FILES = 4


class Result(NamedTuple):
    status: Status
    output: str
    hung: bool = False


class NoResult(Exception):
    """The probe failed for a reason that says nothing of its target."""

    def __init__(self, impairment: Impairment) -> None:
        self.impairment = impairment


class Prober:
    def __init__(self, http: aiohttp.ClientSession, may_execute: Callable[[str], bool]) -> None:
        self._http = http
        self._may_execute = may_execute  # by a script check's ID

    async def probe(self, check: CheckDefinition) -> Result:
        timeout = _timeout(check)
        run = self._runner(check.type)  # before the clock starts, as it may load a library
        deadline = time.monotonic() + timeout
        try:
            async with asyncio.timeout(timeout):
                return await run(check)
        except TimeoutError:
            # An agent that is this late for its own timer may have left the answer unread.
            if time.monotonic() - deadline > max(timeout / 10, 0.1):
                raise NoResult(impairments.OVERLOADED) from None
            return Result("critical", f"{_title(check)}: no answer within {timeout:g} s", hung=True)
        except (OSError, aiohttp.ClientError, ValueError) as error:
            if isinstance(error, OSError) and (impairment := _shortage(error, check)):
                raise NoResult(impairment) from None
            return Result("critical", f"{_title(check)}: {_describe(error)}")

    def _runner(self, kind: str) -> Callable[[CheckDefinition], Awaitable[Result]]:
        if kind in ("grpc", "h2ping"):
            from trimtab_agent.services import http2_probes

            return partial(_over_http2, http2_probes.ask_health if kind == "grpc" else http2_probes.ping)
        return {"http": self._fetch, "tcp": _connect, "udp": _send_datagram, "script": self._execute}[kind]

    async def _fetch(self, check: CheckDefinition) -> Result:
        async with self._http.request(
            check.method or "GET",
            check.target,
            headers=[("User-Agent", f"trimtab-agent/{__version__}"), *check.headers],
            data=check.body or None,
            ssl=not check.tls_skip_verify,
            server_hostname=check.tls_server_name or None,
            allow_redirects=not check.disable_redirects,
        ) as response:
            body = await _head(response.content)
        status: Status = "passing" if response.status // 100 == 2 else "critical"
        summary = f"{_title(check)}: {response.status} {response.reason or ''}".rstrip()
        return Result("warning" if response.status == 429 else status, f"{summary}\n{body}" if body else summary)

    async def _execute(self, check: CheckDefinition) -> Result:
        if not self._may_execute(check.id):
            return Result("critical", "Not run: this agent was started without --enable-script-checks")
        process = await asyncio.create_subprocess_exec(
            *check.args,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env={key: value for key, value in os.environ.items() if not key.startswith("TRIMTAB_")},
            start_new_session=True,
        )
        assert process.stdout is not None
        try:
            output = await _head(process.stdout)
            while await process.stdout.read(65536):
                pass
            code = await process.wait()
        except asyncio.CancelledError:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
        return Result("passing" if code == 0 else "warning" if code == 1 else "critical", output)


def is_out_of_files() -> bool:
    with contextlib.ExitStack() as opened:
        try:
            for _ in range(_SPARE_FILES):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            return error.errno in impairments.OUT_OF_FILES
    return False


def _shortage(error: OSError, check: CheckDefinition) -> Impairment | None:
    """With no file to spare a name does not resolve either, and that error hides its cause."""
    if error.errno in impairments.OUT_OF_FILES or (error.errno != errno.ECONNREFUSED and is_out_of_files()):
        return impairments.out_of_files()
    # For an IPv6 address, the same error means that the host has no IPv6.
    is_out_of_ports = error.errno == errno.EADDRNOTAVAIL and "[" not in check.target
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError) or not error.errno:  # TLS has error numbers of its own
        return None
    return impairments.host_refuses(error.errno) if is_out_of_ports or error.errno in _SHORTAGES else None


def _timeout(check: CheckDefinition) -> float:
    return check.timeout or (_SCRIPT_TIMEOUT if check.type == "script" else _TIMEOUT)


@cache
def _tls(skip_verify: bool, protocols: tuple[str, ...] = ()) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(protocols)
    if skip_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def _connect(check: CheckDefinition) -> Result:
    tls, name = (_tls(check.tls_skip_verify), check.tls_server_name or None) if check.use_tls else (None, None)
    _, writer = await asyncio.open_connection(*split_address(check.target), ssl=tls, server_hostname=name)
    writer.close()
    return Result("passing", f"{_title(check)}: Success")


async def _over_http2(
    ask: Callable[[CheckDefinition, ssl.SSLContext | None], Awaitable[tuple[Status, str]]], check: CheckDefinition
) -> Result:
    status, outcome = await ask(check, _tls(check.tls_skip_verify, ("h2",)) if check.use_tls else None)
    return Result(status, f"{_title(check)}: {outcome}")


async def _send_datagram(check: CheckDefinition) -> Result:
    """Few services answer an empty datagram, so as in Consul it is enough that nothing refuses it."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    found = await loop.getaddrinfo(*split_address(check.target), type=socket.SOCK_DGRAM)
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)  # as Go reads "localhost"
    with socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as connection:
        connection.setsockopt(*_REPORT_ALL_ERRORS[family], 1)
        connection.connect(address)
        connection.send(b"")
        loop.add_reader(connection, readable.set)
        try:
            await wait_for(readable, _timeout(check) / 2)  # the other half is for resolving the name
        finally:
            loop.remove_reader(connection)
        try:
            connection.recv(1)
        except BlockingIOError:
            return Result("passing", f"{_title(check)}: no answer, and no refusal", hung=True)
    return Result("passing", f"{_title(check)}: Success")


async def _head(stream: asyncio.StreamReader | aiohttp.StreamReader) -> str:
    head = b""
    while len(head) < MAX_OUTPUT_BYTES and (chunk := await stream.read(MAX_OUTPUT_BYTES - len(head))):
        head += chunk
    return head.decode(errors="replace")


def _title(check: CheckDefinition) -> str:
    """Output reaches the console and mail, so a URL's password and query, and a script's arguments, stay out."""
    if check.type == "http":
        url = urlsplit(check.target)
        return f"HTTP {check.method or 'GET'} {url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
    if check.type == "script":
        return f"Run {check.args[0]}"
    return f"{_VERBS[check.type]} {check.target}/{check.grpc_service}".removesuffix("/")


def _describe(error: Exception) -> str:
    cause = error.certificate_error if isinstance(error, aiohttp.ClientConnectorCertificateError) else error
    if cause is not error or isinstance(error, ssl.SSLCertVerificationError):
        return f"certificate not trusted ({getattr(cause, 'verify_message', 'no reason given')})"
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
        return "TLS handshake failed"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno) if error.errno > 0 else "the name does not resolve"
    return type(error).__name__  # its text may repeat the whole URL
