"""For the commands that call a server's REST API, named by TRIMTAB_URL and TRIMTAB_TOKEN."""

import http.client
import json
import os
import re
import ssl
import urllib.error
import urllib.request
from functools import cache
from typing import Any

from trimtab_agent.shared.credentials import bare_secret


class CallFailed(Exception):
    """The message is for the user."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class ServerAway(CallFailed):
    """Trimtab gave no answer, as against refusing."""


class MayNotLook(CallFailed):
    """The token is sound, and was refused a read."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """The token would go along."""


@cache
def _trust(ca_file: str | None) -> ssl.SSLContext:
    """Reading the system's authorities takes longer than most calls."""
    return ssl.create_default_context(cafile=ca_file)


def address_of(path: str) -> str:
    """Of a page of the console, as this caller reaches it."""
    return bare_secret(os.environ.get("TRIMTAB_URL", "")).rstrip("/") + path


def call(route: str, body: bytes | None = None, timeout: float = 120, method: str | None = None) -> tuple[int, Any]:
    """By default a POST if there is a body. Returns the status, which is one of success, and the answer."""
    url, token = (bare_secret(os.environ.get(name, "")) for name in ("TRIMTAB_URL", "TRIMTAB_TOKEN"))
    if "@" in url:  # urllib would take them for part of the host's name, and errors would show them
        raise CallFailed("TRIMTAB_URL must not hold a user or password. The token goes in TRIMTAB_TOKEN.")
    if url and not url.startswith(("http://", "https://")):
        raise CallFailed("TRIMTAB_URL must start with http:// or https://, as in http://127.0.0.1:8000.")
    if not (token.isascii() and token.isprintable()):
        raise CallFailed("TRIMTAB_TOKEN must be one line of ASCII. If it comes from a file, save that as UTF-8.")
    if not url or not token:
        raise CallFailed("Set TRIMTAB_URL to the server, such as http://127.0.0.1:8000, and TRIMTAB_TOKEN to a token.")
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        handlers: list[Any] = [_NoRedirects]
        if url.startswith("https://"):
            handlers.append(urllib.request.HTTPSHandler(context=_trust(os.environ.get("TRIMTAB_TLS_CA") or None)))
        opener = urllib.request.build_opener(*handlers)
        request = urllib.request.Request(f"{url.rstrip('/')}/api/v1/{route}", body, headers, method=method)
        with opener.open(request, timeout=timeout) as response:
            content = response.read()
            return response.status, None if response.status in (202, 204) and not content else json.loads(content)
    except urllib.error.HTTPError as error:
        raise _failure(error, request.get_method()) from None
    except (OSError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        hint = " Name its CA in TRIMTAB_TLS_CA." if isinstance(reason, ssl.SSLCertVerificationError) else ""
        shown = re.split("[?#]", url)[0]
        raise ServerAway(f"Cannot reach {shown} (TRIMTAB_URL): {reason}.{hint}") from None
    except ValueError:
        raise ServerAway("TRIMTAB_URL is not the address of a Trimtab server.") from None


def _failure(error: urllib.error.HTTPError, method: str) -> CallFailed:
    try:
        text = error.read().decode(errors="replace")
        problems = json.loads(text).items()
    except (OSError, http.client.HTTPException):
        return ServerAway(f"TRIMTAB_URL broke off its answer of HTTP {error.code}.")
    except (ValueError, AttributeError):
        is_plain = error.headers.get_content_type() == "text/plain"
        return ServerAway(
            text if is_plain else f"TRIMTAB_URL answered HTTP {error.code}, and not as a Trimtab server does."
        )
    lines = (
        ("" if field in ("detail", "non_field_errors") else f"{field}: ") + str(problem)
        for field, said in problems
        for problem in (said if isinstance(said, list) else [said])
    )
    is_passing = error.code >= 500 or error.code == 429
    refusal = MayNotLook if (method, error.code) == ("GET", 403) else CallFailed
    hint = " Check TRIMTAB_TOKEN." if error.code == 401 else ""
    return (ServerAway if is_passing else refusal)("\n".join(lines) + hint, error.code)
