"""For the commands that call a server's REST API, named by TRIMTAB_URL and TRIMTAB_TOKEN."""

import json
import os
import re
import ssl
import urllib.error
import urllib.request
from typing import Any

from project.commands.errors import CannotStart

TIMEOUT = 120


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """The token would go along."""


def call(route: str, body: bytes | None = None) -> tuple[int, Any]:
    """A POST if there is a body. Returns the status, which is one of success, and the answer."""
    url, token = (os.environ.get(name, "").strip() for name in ("TRIMTAB_URL", "TRIMTAB_TOKEN"))
    if "@" in url:  # urllib would take them for part of the host's name, and errors would show them
        raise CannotStart("TRIMTAB_URL must not hold a user or password. The token goes in TRIMTAB_TOKEN.")
    if url and not url.startswith(("http://", "https://")):
        raise CannotStart("TRIMTAB_URL must start with http:// or https://, as in http://127.0.0.1:8000.")
    if not url or not (token and token.isascii() and token.isprintable()):
        raise CannotStart("Set TRIMTAB_URL to the server, such as http://127.0.0.1:8000, and TRIMTAB_TOKEN to a token.")
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        tls = ssl.create_default_context(cafile=os.environ.get("TRIMTAB_TLS_CA") or None)
        opener = urllib.request.build_opener(_NoRedirects, urllib.request.HTTPSHandler(context=tls))
        request = urllib.request.Request(f"{url.rstrip('/')}/api/v1/{route}", body, headers)
        with opener.open(request, timeout=TIMEOUT) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        raise CannotStart(_refusal(error)) from None
    except OSError as error:
        reason = getattr(error, "reason", error)
        hint = " Name its CA in TRIMTAB_TLS_CA." if isinstance(reason, ssl.SSLCertVerificationError) else ""
        shown = re.split("[?#]", url)[0]
        raise CannotStart(f"Cannot reach {shown} (TRIMTAB_URL): {reason}.{hint}") from None
    except ValueError:
        raise CannotStart("TRIMTAB_URL is not the address of a Trimtab server.") from None


def _refusal(error: urllib.error.HTTPError) -> str:
    text = error.read().decode(errors="replace")
    try:
        problems = json.loads(text).items()
    except (ValueError, AttributeError):
        is_plain = error.headers.get_content_type() == "text/plain"
        return text if is_plain else f"TRIMTAB_URL answered HTTP {error.code}, and not as a Trimtab server does."
    lines = (
        ("" if field in ("detail", "non_field_errors") else f"{field}: ") + str(problem)
        for field, said in problems
        for problem in (said if isinstance(said, list) else [said])
    )
    return "\n".join(lines)
