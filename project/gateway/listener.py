"""Accepts connections many at a time. The loop's own takes one in each turn, and a large fleet makes turns long."""

import asyncio
import socket
from collections.abc import Callable

from apps.core.limits import share_of_files

ACCEPTED_AT_ONCE = 128
LAST_FILE = share_of_files(1.0, most=2**30) - 32  # the rest are for the database, downloads and pages
PAUSE_SECONDS = 0.1


class Listener:
    def __init__(self, listening: socket.socket, make_protocol: Callable[[], asyncio.Protocol]) -> None:
        self._socket, self._make_protocol = listening, make_protocol
        self._loop = asyncio.get_running_loop()
        self._arriving: set[asyncio.Task[None]] = set()
        listening.setblocking(False)
        self._resume()

    def close(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()

    def _resume(self) -> None:
        if self._socket.fileno() < 0:
            return
        if self._has_files_to_spare():
            self._loop.add_reader(self._socket.fileno(), self._accept_some)
        else:
            self._loop.call_later(PAUSE_SECONDS, self._resume)

    def _has_files_to_spare(self) -> bool:
        try:
            with self._socket.dup() as probe:
                return probe.fileno() <= LAST_FILE
        except OSError:
            return False

    def _pause(self) -> None:
        """Out of files, callers wait in the kernel's queue until some connection has closed."""
        self._loop.remove_reader(self._socket.fileno())
        self._loop.call_later(PAUSE_SECONDS, self._resume)

    def _accept_some(self) -> None:
        for _ in range(ACCEPTED_AT_ONCE):
            try:
                connection, _address = self._socket.accept()
            except BlockingIOError:
                return
            except OSError:
                self._pause()
                return
            task = self._loop.create_task(self._connect(connection))
            self._arriving.add(task)
            task.add_done_callback(self._arriving.discard)
            if connection.fileno() >= LAST_FILE:  # the kernel gives out the lowest free number
                self._pause()
                return

    async def _connect(self, connection: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(self._make_protocol, connection)
        except OSError:  # the caller has gone already
            connection.close()
