"""TLS between a socket and a protocol, with little memory for each connection. A fleet holds two for each agent.

OpenSSL does all of it, through `ssl`. The loops' own layers add a buffer of 256 KiB to each connection.
"""

import asyncio
import contextlib
import ssl
from collections.abc import Callable
from typing import Any, cast

RECORD_BYTES = 16 * 1024
HANDSHAKE_SECONDS = 60.0


class TlsProtocol(asyncio.Protocol):
    """To the socket it is a protocol, and to the protocol within it a transport."""

    def __init__(self, context: ssl.SSLContext, within: Callable[[], asyncio.Protocol]) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, context.protocol == ssl.PROTOCOL_TLS_SERVER)
        self._make_within = within
        self._within: asyncio.Protocol | None = None  # from the end of the handshake

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._deadline = asyncio.get_running_loop().call_later(HANDSHAKE_SECONDS, self._socket.abort)
        if not self._tls.server_side:
            self.data_received(b"")  # a client speaks first

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        within, self._within = self._within, None  # or a cycle of references would keep both
        if within:
            within.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """Records that arrive together are passed on together, since a head and its body may be one each."""
        self._incoming.write(data)
        records, has_ended = [], False
        try:
            if self._within is None:
                self._shake_hands()
            while self._incoming.pending and not has_ended:
                records.append(self._tls.read(RECORD_BYTES))
                has_ended = not records[-1]
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            has_ended = True
        self._flush()
        if self._within and any(records):
            self._within.data_received(b"".join(records))
        if has_ended:
            self.close()

    def pause_writing(self) -> None:
        if self._within:
            self._within.pause_writing()

    def resume_writing(self) -> None:
        if self._within:
            self._within.resume_writing()

    def write(self, data: bytes) -> None:
        """A record at a time, since the buffer for encrypted output never shrinks from its largest content."""
        for start in range(0, len(data), RECORD_BYTES):
            if self._socket.is_closing():
                return
            try:
                self._tls.write(data[start : start + RECORD_BYTES])
            except ssl.SSLError:  # what came with the request has broken or ended the connection
                self.close()
            self._flush()

    def close(self) -> None:
        """Says goodbye, and does not wait for the peer's."""
        if not self._socket.is_closing():
            with contextlib.suppress(ssl.SSLError):
                self._tls.unwrap()
            self._flush()
            self._socket.close()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def pause_reading(self) -> None:
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._socket.resume_reading()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._tls.context if name == "sslcontext" else self._socket.get_extra_info(name, default)

    def _shake_hands(self) -> None:
        self._tls.do_handshake()
        self._deadline.cancel()
        self._within = self._make_within()
        self._within.connection_made(cast(asyncio.Transport, self))

    def _flush(self) -> None:
        if self._outgoing.pending and not self._socket.is_closing():
            self._socket.write(self._outgoing.read())
