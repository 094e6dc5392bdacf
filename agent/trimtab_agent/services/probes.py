"""One run of an HTTP, TCP or script check."""

import asyncio
import contextlib
import errno
import os
import signal
import time
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp

from trimtab_agent import __version__
from trimtab_agent.services import impairments
from trimtab_agent.shared.addresses import split_address
from trimtab_agent.shared.definitions import CheckDefinition
from trimtab_agent.shared.services import Impairment, Status
from trimtab_agent.shared.text import MAX_OUTPUT_BYTES

_DEFAULT_TIMEOUTS = {"http": 10.0, "tcp": 10.0, "script": 30.0}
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
    def __init__(self, http: aiohttp.ClientSession, allow_scripts: bool) -> None:
        self._http = http
        self._allow_scripts = allow_scripts

    async def probe(self, check: CheckDefinition) -> Result:
        timeout = check.timeout or _DEFAULT_TIMEOUTS[check.type]
        run = {"http": self._fetch, "tcp": _connect, "script": self._execute}[check.type]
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
        if not self._allow_scripts:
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
    if isinstance(error, aiohttp.ClientSSLError) or not error.errno:  # TLS has error numbers of its own
        return None
    return impairments.host_refuses(error.errno) if is_out_of_ports or error.errno in _SHORTAGES else None


async def _connect(check: CheckDefinition) -> Result:
    _, writer = await asyncio.open_connection(*split_address(check.target))
    writer.close()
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
    return f"TCP connect {check.target}" if check.type == "tcp" else f"Run {check.args[0]}"


def _describe(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"certificate not trusted ({getattr(error.certificate_error, 'verify_message', 'no reason given')})"
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS handshake failed"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno) if error.errno > 0 else "the name does not resolve"
    return type(error).__name__  # its text may repeat the whole URL
