"""How the server's processes log."""

import json
import logging
import os
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote, urlsplit

from django.core.exceptions import ImproperlyConfigured

from apps.monitoring import log_context
from apps.monitoring.redaction import Redactor
from project import environment

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def configuration() -> dict[str, Any]:
    formatter = {"text": TextFormatter, "json": JsonFormatter}[_choice("TRIMTAB_LOG_FORMAT", "text", "json")]
    level = getattr(logging, _choice("TRIMTAB_LOG_LEVEL", "warning", "debug", "info", "error").upper())
    logs_access = _choice("TRIMTAB_ACCESS_LOG", "off", "on") == "on"
    stderr = {"class": "logging.StreamHandler", "formatter": "line"}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"line": {"()": formatter}},
        "handlers": {"stderr": {**stderr, "level": level}, "access": {**stderr}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},  # below this, libraries log queries and headers
        "loggers": {
            "apps": {"level": level},
            "project": {"level": level},
            "django": {"level": "ERROR", "handlers": []},
            "access": {"level": "INFO" if logs_access else "ERROR", "handlers": ["access"], "propagate": False},
        },
    }


def _choice(name: str, default: str, *others: str) -> str:
    value = environment.text(name, default).lower()
    if value not in (default, *others):
        raise ImproperlyConfigured(f"{name} must be one of: {', '.join((default, *others))}.")
    return value


def _secrets_in_settings() -> list[str]:
    secrets = [environment.text("TRIMTAB_DEADMAN_URL")]
    for name in filter(lambda name: name.startswith("TRIMTAB_"), os.environ):
        if name.endswith(("_KEY", "_SECRET", "_TOKEN")):
            secrets.append(environment.text(name))
        elif name.endswith("_URL"):
            password = urlsplit(environment.text(name)).password or ""
            secrets += [password, unquote(password)]
    return secrets


class _Formatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__()
        self._redact = Redactor(_secrets_in_settings())

    def parts(self, record: logging.LogRecord) -> dict[str, Any]:
        fields = getattr(record, "fields", {})
        present = {
            "request_id": log_context.request_id.get(),
            "job": log_context.job.get(),
            "exception": record.exc_info and self._redact(self.formatException(record.exc_info)),
        }
        return {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": self._redact(record.getMessage()).rstrip(),
            **{name: self._redact(value) if isinstance(value, str) else value for name, value in fields.items()},
            **{name: value for name, value in present.items() if value},
        }


class JsonFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.parts(record))


class TextFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        parts = self.parts(record)
        owner = "".join(f" [{parts[name]}]" for name in ("request_id", "job") if name in parts)
        message = _CONTROL.sub(lambda found: repr(found[0])[1:-1], parts["message"])  # or a path could forge a line
        line = f"{parts['time']} {record.levelname} {record.name}{owner}: {message}"
        return f"{line}\n{parts['exception']}" if "exception" in parts else line
