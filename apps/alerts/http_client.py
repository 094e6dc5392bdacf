"""One HTTP request to a URL that is a secret."""

import asyncio
import os
import socket
from collections.abc import Mapping

import aiohttp

from trimtab_agent import __version__

TIME_LIMIT = 15.0


class NoAnswer(Exception):
    """Its words hold no part of the URL, which aiohttp's own errors do."""


def call(method: str, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> int:
    """Returns the status. It follows no redirect, and reads no body."""

    async def ask() -> int:
        limit, agent = aiohttp.ClientTimeout(total=TIME_LIMIT), {"User-Agent": f"Trimtab/{__version__}"}
        async with (
            aiohttp.ClientSession(timeout=limit, headers=agent) as session,
            session.request(method, url, data=body, headers=headers, allow_redirects=False) as response,
        ):
            return response.status

    try:
        return asyncio.run(ask())
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise NoAnswer(_describe(error)) from None


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"gave no answer within {TIME_LIMIT:g} s"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "has a certificate that is not trusted, has expired or is for another name"
    if isinstance(error, aiohttp.ClientSSLError):
        return "failed the TLS handshake"
    if isinstance(error, aiohttp.ClientConnectorDNSError | socket.gaierror):
        return "has a name that does not resolve"
    if isinstance(error, OSError) and error.errno:
        return f"cannot be reached: {os.strerror(error.errno)}"
    return f"gave no HTTP answer ({type(error).__name__})"
