"""HTTP over uvloop's TLS, with as little memory for each connection as it takes. A fleet holds two for each agent."""

import asyncio
from typing import Any, cast

from project.gateway.protocol import Protocol

RECORD_BYTES = 16 * 1024


class RecordTransport:
    """Writes a record at a time. A connection's buffer for encrypted output never shrinks from its largest write."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        whole = memoryview(data)
        for start in range(0, len(whole), RECORD_BYTES):
            self._transport.write(whole[start : start + RECORD_BYTES])


class TlsProtocol(asyncio.BufferedProtocol):
    """Decrypts into one buffer for all. Given a plain protocol, uvloop allocates 256 KiB for each read."""

    _buffer = memoryview(bytearray(4 * RECORD_BYTES))

    def __init__(self, **options: Any) -> None:
        self._http = Protocol(**options)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._http.data_received(bytes(self._buffer[:nbytes]))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._http.connection_made(cast(asyncio.Transport, RecordTransport(cast(asyncio.Transport, transport))))

    def connection_lost(self, exc: Exception | None) -> None:
        self._http.connection_lost(exc)
        del self._http  # uvloop keeps this object, which would close a cycle of references

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()
