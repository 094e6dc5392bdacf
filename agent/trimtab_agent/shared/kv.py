"""The key-value store's entries, and what can be asked of them."""

from enum import StrEnum
from typing import NamedTuple

import msgspec

from trimtab_agent.shared.text import is_storable, quoted
from trimtab_agent.shared.tree import BadInput

MAX_VALUE_BYTES = 512 * 1024
MAX_KEY_BYTES = 2048  # PostgreSQL cannot index much more
MAX_NUMBER = 2**64 - 1
# By these flags Consul's clients mark the keys of a lock and of a semaphore.
_LOCK_FLAGS = (0x2DDCCBC058A50C18, 0xE0F69A2BAA414DE0)


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    key: str
    value: bytes = b""
    flags: int = 0
    lock_index: int = 0  # how often it has been acquired
    session: str = ""  # that holds it
    create_index: int = 0
    modify_index: int = 0
    deleted: bool = False  # a tombstone, by which a deletion moves the index of each prefix above it

    @property
    def is_a_locks(self) -> bool:
        """Also when it is free or has just been deleted, since it may be held again at any moment."""
        return self.lock_index > 0 or self.flags in _LOCK_FLAGS

    def tombstone(self, index: int) -> "Entry":
        return msgspec.structs.replace(self, value=b"", session="", modify_index=index, deleted=True)

    def in_consuls_shape(self) -> dict[str, object]:
        return {
            "LockIndex": self.lock_index,
            "Key": self.key,
            "Flags": self.flags,
            "Value": self.value or None,
            **({"Session": self.session} if self.session else {}),
            "CreateIndex": self.create_index,
            "ModifyIndex": self.modify_index,
        }


class Reach(StrEnum):
    KEY = "key"
    TREE = "tree"  # every key that begins with the name
    NAMES = "names"  # the same, without their values


class Scope(NamedTuple):
    """What a read is of. Each has an index of its own."""

    reach: Reach
    name: str


class Verb(StrEnum):
    """As Consul's transactions name them."""

    SET = "set"
    CAS = "cas"
    LOCK = "lock"
    UNLOCK = "unlock"
    DELETE = "delete"
    DELETE_CAS = "delete-cas"
    DELETE_TREE = "delete-tree"
    GET = "get"
    GET_OR_EMPTY = "get-or-empty"
    GET_TREE = "get-tree"
    CHECK_INDEX = "check-index"
    CHECK_SESSION = "check-session"
    CHECK_NOT_EXISTS = "check-not-exists"


WRITES = frozenset((Verb.SET, Verb.CAS, Verb.LOCK, Verb.UNLOCK, Verb.DELETE, Verb.DELETE_CAS, Verb.DELETE_TREE))
OF_TREES = frozenset((Verb.DELETE_TREE, Verb.GET_TREE))


class TooLarge(BadInput):
    pass


class Operation(msgspec.Struct, frozen=True, array_like=True):
    """Raises BadInput unless the store can take it."""

    verb: Verb
    key: str
    value: bytes = b""
    flags: int = 0
    index: int = 0  # the `modify_index` that the key must have, where 0 means that it must not exist
    session: str = ""

    def __post_init__(self) -> None:
        check_key(self.key, is_prefix=self.verb in OF_TREES)
        if len(self.value) > MAX_VALUE_BYTES:
            raise value_too_large()
        if not (0 <= self.flags <= MAX_NUMBER and 0 <= self.index <= MAX_NUMBER):
            raise BadInput(f"flags and indexes must be whole numbers from 0 to {MAX_NUMBER}")
        if not is_storable(self.session):
            raise BadInput(f"{quoted(self.session)} is no session's ID")


def check_key(key: str, *, is_prefix: bool = False) -> None:
    if not (key or is_prefix):
        raise BadInput("Missing key name")
    if not is_storable(key) or "\ufffd" in key:  # which is what a URL's other bytes are decoded to
        raise BadInput(f"the key {quoted(key)} must be UTF-8 text, with no NUL character")
    if len(key.encode()) > MAX_KEY_BYTES:
        raise BadInput(f"the key is longer than the limit of {MAX_KEY_BYTES} bytes")


def value_too_large() -> TooLarge:
    return TooLarge(f"Value exceeds {MAX_VALUE_BYTES} byte limit")  # Vault looks for the first two words
