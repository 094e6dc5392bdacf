"""Network addresses as users write them."""

import ipaddress
import re
from urllib.parse import urlsplit

_URL = re.compile(
    r"https?://(\[[0-9a-f:.]+\]|[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*\.?)(:\d+)?(/[\w.~-]+)*", re.I | re.A
)


def split_address(text: str) -> tuple[str, int]:
    """Reads `host:port` or `[v6]:port`, or raises ValueError."""
    host, _, port = text.rpartition(":")
    if not host or not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
        raise ValueError("expected HOST:PORT with a port up to 65535, such as 127.0.0.1:8500")
    return host.removeprefix("[").removesuffix("]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_wildcard(host: str) -> bool:
    return host in ("0.0.0.0", "::", "[::]")


def plain_url(text: str) -> str:
    """The one spelling of an HTTP API's address. Empty unless it is one, with no user, password or query."""
    url = text.rstrip("/")
    try:
        if len(url) <= 500 and _URL.fullmatch(url) and urlsplit(url).port != 0:
            return urlsplit(url).geturl()
    except ValueError:
        pass
    return ""
