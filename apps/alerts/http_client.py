"""One HTTP request to a URL that is a secret."""

import asyncio
import os
import re
import socket
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
from django.utils import timezone
from django.utils.http import parse_http_date_safe

from trimtab_agent import __version__

TIME_LIMIT = 15.0
LONGEST_RETRY_AFTER = 900  # a wrong header must not hold back alerts for days


class Answer(NamedTuple):
    status: int
    retry_after: float  # seconds; 0 if it named none


class NoAnswer(Exception):
    """Its words hold no part of the URL, which aiohttp's own errors do."""


def call(method: str, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Answer:
    """It follows no redirect, and reads no body."""

    async def ask() -> Answer:
        limit, agent = aiohttp.ClientTimeout(total=TIME_LIMIT), {"User-Agent": f"Trimtab/{__version__}"}
        async with (
            aiohttp.ClientSession(timeout=limit, headers=agent) as session,
            session.request(method, url, data=body, headers=headers, allow_redirects=False) as response,
        ):
            return Answer(response.status, _seconds_until(response.headers.get("Retry-After", "")))

    try:
        return asyncio.run(ask())
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise NoAnswer(_describe(error)) from None


def _seconds_until(retry_after: str) -> float:
    """The header holds seconds or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        seconds = float(retry_after)
    else:
        seconds = (parse_http_date_safe(retry_after) or 0) - timezone.now().timestamp()
    return min(max(seconds, 0), LONGEST_RETRY_AFTER)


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
