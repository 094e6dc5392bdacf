"""Threads keep their database connections, so they must notice when PostgreSQL has ended one."""

import select

from django.db import connection


def drop_if_ended() -> None:
    """Call it before a piece of work. It costs no query: an idle connection has nothing to read until it ends."""
    if connection.vendor != "postgresql" or connection.connection is None or connection.in_atomic_block:
        return
    if not connection.connection.closed:
        waiting = select.poll()  # `select.select` fails in a process with thousands of sockets
        waiting.register(connection.connection.fileno(), select.POLLIN)
        if not waiting.poll(0) or connection.is_usable():
            return
    connection.close()
