"""DNS over UDP and TCP, with a bound on what clients can hold."""

import asyncio
import contextlib
import socket
from collections.abc import Coroutine
from typing import Any

from trimtab_agent.services.dns.packets import LARGEST_QUERY, Resolve, reply_to

MOST_WAITING_DATAGRAMS = 256
MOST_CONNECTIONS = 64
TCP_SECONDS = 5.0  # to send a query and take its reply


async def serve_udp(udp: socket.socket, resolve: Resolve) -> None:
    with contextlib.closing(_Tasks()) as tasks:
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_datagram_endpoint(lambda: _Datagrams(udp, resolve, tasks), sock=udp)
        with contextlib.closing(transport):
            await asyncio.Event().wait()


async def serve_tcp(tcp: socket.socket, resolve: Resolve) -> None:
    tcp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, LARGEST_QUERY)  # asyncio reads all that the kernel holds
    with contextlib.closing(_Tasks()) as tasks:
        server = await asyncio.start_server(_Connections(resolve, tasks).accept, sock=tcp, limit=LARGEST_QUERY)
        with contextlib.closing(server):
            await asyncio.Event().wait()


class _Tasks:
    """Unlike in a TaskGroup, one that fails does not end the others, and the agent with them."""

    def __init__(self) -> None:
        self.running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self.running.add(task)
        task.add_done_callback(self.running.discard)

    def close(self) -> None:
        for task in self.running:
            task.cancel()


class _Datagrams(asyncio.DatagramProtocol):
    def __init__(self, udp: socket.socket, resolve: Resolve, tasks: _Tasks) -> None:
        self._udp = udp
        self._resolve = resolve
        self._tasks = tasks

    def datagram_received(self, packet: bytes, client: Any) -> None:
        if len(self._tasks.running) < MOST_WAITING_DATAGRAMS and len(packet) <= LARGEST_QUERY:
            self._tasks.start(self._answer(packet, client))

    async def _answer(self, packet: bytes, client: Any) -> None:
        if reply := await reply_to(packet, self._resolve, over_tcp=False):
            with contextlib.suppress(OSError):  # not through the transport, which would queue without limit
                self._udp.sendto(reply, client)


class _Connections:
    def __init__(self, resolve: Resolve, tasks: _Tasks) -> None:
        self._resolve = resolve
        self._tasks = tasks
        self._open: list[asyncio.StreamWriter] = []

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._open) >= MOST_CONNECTIONS:  # the oldest goes, or idle clients could lock all others out
            self._open.pop(0).transport.abort()
        self._open.append(writer)
        self._tasks.start(self._converse(reader, writer))

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.transport.set_write_buffer_limits(0)  # so that the abort below loses no reply
        try:
            with contextlib.suppress(OSError, EOFError):
                while await self._answer_next(reader, writer):
                    pass
        finally:
            writer.transport.abort()
            if writer in self._open:
                self._open.remove(writer)

    async def _answer_next(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        await asyncio.sleep(0)  # queries that are already buffered would not yield
        async with asyncio.timeout(TCP_SECONDS):
            length = int.from_bytes(await reader.readexactly(2))
            if length > LARGEST_QUERY:
                return False
            reply = await reply_to(await reader.readexactly(length), self._resolve, over_tcp=True)
            if reply is None or writer.is_closing():
                return False
            writer.write(len(reply).to_bytes(2) + reply)
            await writer.drain()
            return True
