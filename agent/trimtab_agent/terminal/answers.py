"""What the verbs of a night read of the server's answers. An answer of another shape is refused, not misread."""

import re
from datetime import datetime
from http import HTTPStatus
from typing import Any, Literal, TypeVar
from urllib.parse import urlencode

import msgspec

from trimtab_agent.system import rest_client
from trimtab_agent.terminal.errors import CommandFailed

Shape = TypeVar("Shape")
PATIENCE = 20
_API = "/api/v1/"


class Action(msgspec.Struct):
    """A finding's button."""

    label: str
    method: str
    url: str
    confirm: str
    destroys: bool

    @property
    def word(self) -> str:
        """Its name for `trimtab cure`."""
        return "-".join(re.findall("[a-z0-9]+", self.label.lower()))

    @property
    def route(self) -> str:
        """Empty if it only opens a page."""
        return self.url.removeprefix(_API) if self.url.startswith(_API) and self.method != "get" else ""


class Step(msgspec.Struct):
    text: str
    command: str


class Entry(msgspec.Struct):
    at: datetime
    kind: str
    text: str
    status: str


class Maintenance(msgspec.Struct):
    until: datetime
    reason: str
    by: str


class Host(msgspec.Struct):
    name: str
    status: str
    environment: str
    address: str
    labels: dict[str, str]
    maintenance: Maintenance | None


class Cause(msgspec.Struct):
    id: int
    severity: str
    title: str
    since: datetime
    cause: str
    steps: list[Step]
    actions: list[Action]
    url: str
    finding_count: int
    others: list[str]
    tally: list[str]
    hosts: list[str]
    host_count: int
    quiet: bool
    acknowledged_by: str
    changes: list[Entry] | None
    mark: str


class Notice(msgspec.Struct):
    text: str
    is_warning: bool


class Tally(msgspec.Struct):
    label: str
    severity: str
    count: int


class Silence(msgspec.Struct):
    id: int
    host: str
    labels: dict[str, str]
    environment: str
    kind: str
    ends_at: datetime
    reason: str
    created_by: str


class Counts(msgspec.Struct):
    critical: int
    warning: int
    quiet: int


class Status(msgspec.Struct):
    at: datetime  # by the server's clock, which a laptop's may not match
    result: Literal["ok", "warning", "critical", "unknown"]
    cannot_tell: str
    notices: list[Notice]
    hosts: dict[str, int]
    findings: Counts
    kinds: list[Tally]
    cause_count: int
    causes: list[Cause]
    silences: list[Silence]


def read(answer: Any, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(answer, shape)
    except msgspec.ValidationError as error:
        raise CommandFailed(f"TRIMTAB_URL did not answer as this version of Trimtab does: {error}.") from None


def with_query(route: str, query: dict[str, Any]) -> str:
    """An argument that is not UTF-8 goes as it was typed, for the server to refuse."""
    added = urlencode(query, doseq=True, errors="surrogateescape")
    return f"{route}{'&' if '?' in route else '?'}{added}" if added else route


def get(route: str, patience: float = PATIENCE, **query: object) -> Any:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return rest_client.call(with_query(route, given), timeout=patience)[1]


def get_row(route: str, if_missing: str) -> Any:
    try:
        return get(route)
    except rest_client.CallFailed as error:
        if error.status == HTTPStatus.NOT_FOUND:
            raise CommandFailed(if_missing) from None
        raise


def get_status(patience: float = PATIENCE, **query: Any) -> Any:
    try:
        return get("status/", patience, **query)
    except rest_client.CallFailed as error:
        if error.status == HTTPStatus.UNAUTHORIZED:
            raise CommandFailed(f"TRIMTAB_TOKEN was refused. {error}") from None
        if error.status == HTTPStatus.FORBIDDEN:
            message = f"This token sees only part of the fleet, or none of it. {error}"
            raise rest_client.MayNotLook(message, error.status) from None
        if error.status == HTTPStatus.NOT_FOUND and "No such route" in str(error):
            raise CommandFailed("The server is older than this command, or TRIMTAB_URL has a path too many.") from None
        raise
