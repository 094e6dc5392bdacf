"""PostgreSQL's connections. Threads keep theirs, so they must notice when one has ended or cannot write."""

import select
from typing import Any

from django.db import connection


def set_up(connection: Any, **_: Any) -> None:
    """Compiling a page's query, or starting workers for it, costs more than it saves.

    A pooler would refuse these among the start-up options.
    """
    if connection.vendor == "postgresql":
        connection.connection.execute("SET jit = off; SET max_parallel_workers_per_gather = 0")
        # A write that is answered must outlast a crash, whatever the database's default. A stricter setting stays.
        connection.connection.execute(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )


def drop_if_spent() -> None:
    """Call it before a piece of work. It costs no query: an idle connection has nothing to read until it ends."""
    if connection.vendor != "postgresql" or connection.connection is None or connection.in_atomic_block:
        return
    if not connection.connection.closed and not _is_read_only():
        waiting = select.poll()  # `select.select` fails in a process with thousands of sockets
        waiting.register(connection.connection.fileno(), select.POLLIN)
        if not waiting.poll(0) or connection.is_usable():
            return
    connection.close()


def _is_read_only() -> bool:
    """One that was opened during a failover stays so after it, or stays with the standby."""
    return "on" in map(connection.connection.info.parameter_status, ("default_transaction_read_only", "in_hot_standby"))
