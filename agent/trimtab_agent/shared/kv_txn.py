"""Reads the body of a call to /v1/txn. Its errors never repeat a value."""

from typing import Any

import msgspec

from trimtab_agent.shared.kv import MAX_VALUE_BYTES, Operation, TooLarge, Verb
from trimtab_agent.shared.text import quoted
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.shared.unsupported import NOT_SUPPORTED

MAX_OPERATIONS = 128
MAX_BODY_BYTES = MAX_VALUE_BYTES


class _Fields(msgspec.Struct, forbid_unknown_fields=True):
    verb: Verb
    key: str = ""
    value: bytes = b""
    flags: int = 0
    index: int = 0
    session: str = ""


def parse_transaction(body: bytes) -> list[Operation]:
    if len(body) > MAX_BODY_BYTES:
        raise transaction_too_large()
    try:
        items = msgspec.json.decode(body, type=list[dict[str, dict[str, Any] | None]])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"Failed to parse body: {error}") from None
    if len(items) > MAX_OPERATIONS:
        raise TooLarge(f"Transaction contains too many operations ({len(items)} > {MAX_OPERATIONS})")
    return [_operation(number, _given(item)) for number, item in enumerate(items)]


def transaction_too_large() -> TooLarge:
    return TooLarge(f"The transaction is too large: the limit is {MAX_BODY_BYTES} bytes")  # as Vault looks for it


def _operation(number: int, item: dict[str, Any]) -> Operation:
    if others := [kind for kind in item if kind != "kv"]:
        raise BadInput(f"operation {number}: {quoted(others[0])} {NOT_SUPPORTED}, whose transactions are of keys only")
    try:
        return Operation(**msgspec.structs.asdict(msgspec.convert(_given(item.get("kv", {})), _Fields)))
    except (msgspec.ValidationError, BadInput) as error:
        raise BadInput(f"operation {number}: {error}") from None


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    """Consul takes names in any case, and its clients send blanks for what they do not use."""
    return {name.lower(): value for name, value in fields.items() if value not in (None, "")}
