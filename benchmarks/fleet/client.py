"""HTTPS with as little work as it takes, since the load shares its machine with the server."""

import asyncio
import ssl
import time
from collections import deque
from collections.abc import Mapping
from typing import cast

KEEP_ALIVE_SECONDS = 15.0  # aiohttp's, and so the agent's
RECORD_BYTES = 16 * 1024


class _Connection(asyncio.Protocol):
    """It drives OpenSSL itself. The loop's TLS takes 256 KiB a connection, which is 5 GB for 10,000 agents."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        self.transport: asyncio.Transport
        self.is_open = True
        self.idle_since = 0.0
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = tls.wrap_bio(self._incoming, self._outgoing)
        self._unsent, self._received = b"", bytearray()
        self._answer: asyncio.Future[tuple[int, bytes]] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        del self.transport  # or a cycle of references would keep its buffers
        if self._answer and not self._answer.done():
            self._answer.set_exception(ConnectionResetError())

    def ask(self, request: bytes) -> asyncio.Future[tuple[int, bytes]]:
        if not self.is_open:
            raise ConnectionResetError
        self._answer, self._unsent = asyncio.get_running_loop().create_future(), request
        self.data_received(b"")
        return self._answer

    def data_received(self, data: bytes) -> None:
        self._incoming.write(data)
        has_ended = False
        try:
            if self._unsent:  # the first write also shakes hands
                self._tls.write(self._unsent)
                self._unsent = b""
            while self._incoming.pending and not has_ended:
                self._received += (record := self._tls.read(RECORD_BYTES))
                has_ended = not record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            has_ended = True
        if self._outgoing.pending:
            self.transport.write(self._outgoing.read())
        self._take_answer()
        if has_ended:
            self.close()

    def _take_answer(self) -> None:
        received = self._received
        if (end := received.find(b"\r\n\r\n") + 4) < 4:
            return
        head = received[:end].lower()
        if len(received) < end + int(head.partition(b"content-length:")[2].partition(b"\r")[0]):
            return
        if self._answer and not self._answer.done():
            self._answer.set_result((int(head[9:12]), bytes(received[end:])))
        received.clear()
        if b"connection: close" in head:
            self.close()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.transport.close()


class Client:
    """One process's connections. Like aiohttp, it reuses the one longest idle, and drops one whose request fails."""

    handshakes = 0  # of all clients

    def __init__(self, port: int, tls: ssl.SSLContext, source: str = "127.0.0.1") -> None:
        self._port, self._tls, self._source = port, tls, source
        self._idle: deque[_Connection] = deque()

    async def request(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, timeout: float
    ) -> tuple[int, bytes]:
        """Raises OSError, of which a timeout is one."""
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = (
            f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:{self._port}\r\n{lines}Accept: */*\r\n"
            f"Accept-Encoding: gzip, deflate\r\nUser-Agent: benchmark\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        async with asyncio.timeout(timeout):
            connection = self._reusable() or await self._connect()
            try:
                answer = await connection.ask(head.encode() + body)
            except BaseException:
                connection.close()
                raise
        connection.idle_since = time.monotonic()
        self._idle.append(connection)
        return answer

    def hang_up(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _reusable(self) -> _Connection | None:
        while self._idle:
            connection = self._idle.popleft()
            if connection.is_open and time.monotonic() - connection.idle_since < KEEP_ALIVE_SECONDS:
                return connection
            connection.close()
        return None

    async def _connect(self) -> _Connection:
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: _Connection(self._tls), "127.0.0.1", self._port, local_addr=(self._source, 0)
        )
        Client.handshakes += 1
        return connection
