"""Reads the TRIMTAB_ variables. An error names the variable but never quotes it: a URL may hold a password."""

import difflib
import math
import os
import re
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.core.validators import EmailValidator

from project.data_folder import MOVED_MARK, SQLITE_FILE

_asked: set[str] = set()


def text(name: str, default: str = "") -> str:
    _asked.add(name)
    return os.environ.get(name, "").strip() or default


def misspellings() -> list[str]:
    """Once the settings are read. Other names may be meant for an agent or a client, so only near misses count."""
    unset = [name.removeprefix("TRIMTAB_") for name in _asked - os.environ.keys()]
    return [
        f"{name} is no setting, and is ignored. Did you mean TRIMTAB_{meant}?"
        for name in sorted(os.environ.keys() - _asked)
        if name.startswith("TRIMTAB_")
        for meant in difflib.get_close_matches(name.removeprefix("TRIMTAB_"), unset, n=1, cutoff=0.8)
    ]


def _number(name: str, default: float) -> float:
    try:
        return float(text(name, str(default)))
    except ValueError:
        return math.nan


def _span(name: str, default: float, least: float, most: int, unit: str) -> float:
    value = _number(name, default)
    if not least <= value <= most:
        raise ImproperlyConfigured(f"{name} must be a number of {unit} from {least:g} to {most}.")
    return value


seconds = partial(_span, least=0, most=86400, unit="seconds")
days = partial(_span, least=1, most=36500, unit="days")


def gibibytes(name: str, default: float) -> int:
    """In bytes."""
    value = _number(name, default)
    if not 0 < value <= 65536:
        raise ImproperlyConfigured(f"{name} must be a number of GiB above 0, up to 65536.")
    return int(value * 2**30)


def url(name: str, schemes: tuple[str, ...], example: str) -> str:
    value = text(name)
    try:
        parts = urlsplit(value)
        may_be_local = parts.scheme.startswith(("sqlite", "postgres"))  # a file, or a Unix socket
        if not value or (parts.scheme in schemes and parts.port != 0 and (parts.hostname or may_be_local)):
            return value
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{name} must be a URL such as {example}.")


def addresses(name: str) -> list[str]:
    listed = text(name).replace(",", " ").replace(";", " ").split()
    for address in listed:
        try:
            EmailValidator(allowlist=["localhost"])(address)
        except ValidationError:
            raise ImproperlyConfigured(f"{name} holds {address!r}, which is not an email address.") from None
    return listed


def secret(name: str) -> str:
    value = text(name)
    if value and not re.fullmatch(r"[!-~]{32,}", value):
        raise ImproperlyConfigured(f"{name} must be at least 32 ASCII characters, with no space.")
    return value


def header(name: str, default: str) -> str:
    value = text(name, default)
    if not re.fullmatch(r"[A-Za-z0-9-]+", value):
        raise ImproperlyConfigured(f"{name} must be a header's name, such as {default}.")
    return value


def datacenter(name: str, default: str) -> str:
    """Consul takes it in any case, and uses it in lower case. It is a label in DNS, beside `service` and its like."""
    value = text(name, default).lower()
    if not re.fullmatch(r"[a-z0-9_-]{1,63}", value):
        raise ImproperlyConfigured(f"{name} must be up to 63 letters, digits, - and _, such as {default}.")
    if value in ("service", "node", "instance", "addr", "port"):
        raise ImproperlyConfigured(f"{name} cannot be {value}, which has another meaning in DNS names.")
    return value


def group_roles(name: str) -> list[tuple[str, tuple[str, str]]]:
    """Each group, with its role and that role's tenant."""
    grants = []
    for item in filter(str.strip, text(name).split(",")):
        found = re.fullmatch(r"\s*(\S.*?)\s*=\s*(?:(viewer|operator|admin)|tenant:(\S+))\s*", item)
        if found is None:
            raise ImproperlyConfigured(f"{name} must be a list such as sre=admin,dev=viewer,acme-staff=tenant:acme.")
        grants.append((found[1], (found[2] or "tenant", found[3] or "")))
    return grants


def database(folder: Path) -> dict[str, Any]:
    given = url("TRIMTAB_DATABASE_URL", ("postgresql", "postgres", "sqlite"), "postgresql://user:password@host/trimtab")
    if not given and (folder / MOVED_MARK).exists():
        raise ImproperlyConfigured(
            "This install has moved to PostgreSQL, so set TRIMTAB_DATABASE_URL. "
            f"To go back to its old SQLite file, delete {folder / MOVED_MARK}."
        )
    config: dict[str, Any] = environ.Env.db_url_config(given) if given else {"NAME": folder / SQLITE_FILE}
    config.setdefault("ENGINE", "django.db.backends.sqlite3")
    if "sqlite" in config["ENGINE"]:
        # Any other mode fails with "database is locked" under several processes. FULL survives a power cut.
        pragmas = "PRAGMA journal_mode=WAL;PRAGMA synchronous=FULL;"
        config["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 20, "init_command": pragmas}
    else:
        # A machine that vanishes closes no connection, and the kernel's own patience is two hours.
        keepalive = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3, "tcp_user_timeout": 30_000}
        config["OPTIONS"] = {"connect_timeout": 5, **keepalive, **config.get("OPTIONS", {})}
    return {**config, "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}


def email() -> dict[str, Any]:
    ports = {"smtp": 25, "smtp+tls": 587, "smtp+ssl": 465, "smtps": 465}
    parts = urlsplit(url("TRIMTAB_EMAIL_URL", tuple(ports), "smtp://localhost:25 or smtp+tls://user:password@host"))
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    if not (user + password).isascii():  # smtplib cannot send others
        raise ImproperlyConfigured("The user and password in TRIMTAB_EMAIL_URL must be of ASCII characters.")
    return {
        "EMAIL_HOST": parts.hostname or "",
        "EMAIL_PORT": parts.port or ports.get(parts.scheme, 25),
        "EMAIL_HOST_USER": user,
        "EMAIL_HOST_PASSWORD": password,
        "EMAIL_USE_TLS": parts.scheme == "smtp+tls",
        "EMAIL_USE_SSL": parts.scheme in ("smtp+ssl", "smtps"),
    }
