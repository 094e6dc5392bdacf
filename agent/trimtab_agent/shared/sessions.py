"""Consul's sessions: what a caller may ask for, and the times that agent and server both go by."""

import msgspec

from trimtab_agent.shared.documents import decode, parse_json
from trimtab_agent.shared.durations import LONGEST, parse_duration
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.services import LIVENESS_CHECK
from trimtab_agent.shared.text import MAX_NAME, quoted
from trimtab_agent.shared.tree import BadInput, Table, Value

# An agent fails a lock's reads within this many seconds of losing the server, and the server counts on that.
# It must not exceed SHORTEST_TTL: a holder that renews in time is then told before its session runs out.
NOTICE_SECONDS = 10.0
SHORTEST_TTL, LONGEST_TTL = 10, 86400
TTL_GRACE = 2  # a session lasts this many TTLs. Patroni halves its own for that.
LONGEST_LOCK_DELAY = 60.0
RELEASE, DELETE = "release", "delete"
MOST_CHECKS = 64
LONGEST_CHECK_ID = 1024
NANOSECONDS = 10**9
_DEFAULT_LOCK_DELAY = 15 * NANOSECONDS
_MEANS_SECONDS = 1000  # a lock delay of fewer nanoseconds


class SessionError(Exception):
    """Answered with status 500 and Consul's words, since clients match on both."""


class Terms(msgspec.Struct, frozen=True):
    """A session as it was asked for. Consul has three lists of checks, and gives each back as it came."""

    name: str = ""
    node: str = ""
    lock_delay: int = _DEFAULT_LOCK_DELAY  # nanoseconds
    behavior: str = RELEASE
    ttl: str = ""
    checks: tuple[str, ...] = ()
    node_checks: tuple[str, ...] = (LIVENESS_CHECK,)
    service_checks: tuple[str, ...] = ()

    @property
    def lifetime(self) -> float | None:
        """Seconds from a renewal to the end."""
        return TTL_GRACE * parse_duration(self.ttl or "0") or None


def parse_terms(body: bytes) -> Terms:
    table = parse_json(decode(body)) if body.strip() else Table()
    fields, given = Fields(table), {entry.key.replace("_", "").lower(): entry.value for entry in table.entries}
    checks = fields.texts("Checks", MOST_CHECKS, LONGEST_CHECK_ID)
    node_checks = fields.texts("NodeChecks", MOST_CHECKS, LONGEST_CHECK_ID)
    if "nodechecks" not in given and (checks or "checks" not in given):  # an empty list, or null, asks for no check
        node_checks = (LIVENESS_CHECK,)
    terms = Terms(
        name=fields.name("Name", 1024),
        node=fields.name("Node", MAX_NAME),
        lock_delay=_lock_delay(fields, given.get("lockdelay")),
        behavior=_behavior(fields.text("Behavior")),
        ttl=_ttl(fields.text("TTL", 64)),
        checks=() if checks == (LIVENESS_CHECK,) and LIVENESS_CHECK in node_checks else checks,
        node_checks=node_checks,
        service_checks=_service_checks(fields),
    )
    fields.finish(unsupported=["Namespace", "Partition"], ignored=["ID", "CreateIndex", "ModifyIndex"])
    return terms


def _lock_delay(fields: Fields, value: Value) -> int:
    if value is None:
        return _DEFAULT_LOCK_DELAY
    if isinstance(value, str):
        nanoseconds = round(fields.seconds("LockDelay") * NANOSECONDS)
    else:
        nanoseconds = int(fields.number("LockDelay", 0, LONGEST * NANOSECONDS))
    return nanoseconds * NANOSECONDS if nanoseconds < _MEANS_SECONDS else nanoseconds


def _behavior(text: str) -> str:
    if text not in ("", RELEASE, DELETE):
        raise BadInput(f'Invalid Behavior setting {quoted(text)}: it must be "{RELEASE}" or "{DELETE}"')
    return text or RELEASE


def _ttl(text: str) -> str:
    try:
        seconds = parse_duration(text or "0")
    except ValueError as error:
        raise SessionError(f"Session TTL {quoted(text)} invalid: {error}") from None
    if seconds and not SHORTEST_TTL <= seconds <= LONGEST_TTL:
        raise SessionError(f"Invalid Session TTL '{round(seconds * NANOSECONDS)}', must be between [10s=24h0m0s]")
    return text


def _service_checks(fields: Fields) -> tuple[str, ...]:
    listed = fields.tables("ServiceChecks")
    if len(listed) > MOST_CHECKS:
        raise fields.error("ServiceChecks", f"has more than {MOST_CHECKS} items")
    ids = tuple(each.text("ID", LONGEST_CHECK_ID) for each in listed)
    for each in listed:
        each.finish(unsupported=["Namespace"])
    return ids
