"""Keys and held locks, straight in the database."""

import uuid

from apps.core.actor import SYSTEM
from apps.kv import store
from apps.kv.models import Key, Session
from trimtab_agent.shared.kv import Operation, Verb

LOCKING = 'key_prefix "" { policy = "write" }\nsession_prefix "" { policy = "write" }\n'


def make_key(name, value=b"", flags=0):
    store.write(SYSTEM, Operation(Verb.SET, name, value, flags))
    return Key.objects.get(name=name)


def hold_lock(name, host, behavior="release"):
    """Returns the session, which has neither a TTL nor a check."""
    session = Session.objects.create(
        id=str(uuid.uuid4()),
        name="leader",
        node=host,
        node_key=host.lower(),
        behavior=behavior,
        lock_delay_ns=15 * 10**9,
        **dict.fromkeys(("set_at", "began", "create_index", "last_check_change"), 0),
    )
    assert not store.write(SYSTEM, Operation(Verb.LOCK, name, host.encode(), session=session.pk)).errors
    return session
