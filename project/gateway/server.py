"""uvicorn's server, with Trimtab's own listener and protocols. A connection goes: TLS, the express way, uvicorn."""

import asyncio
import logging
import socket
import ssl
from functools import partial
from typing import Any

import uvicorn
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from apps.monitoring.tracing import access_log
from project import environment
from project.gateway.express import ExpressProtocol
from project.gateway.listener import Listener
from project.gateway.protocol import IDLE_SECONDS, Protocol
from project.gateway.tls_protocol import TlsProtocol

STOP_SECONDS = 3  # for open requests to finish, and one more for each thousand polls to answer
LONGEST_STOP_SECONDS = 12  # then it still has time to store heartbeats before a supervisor kills it


class Server(uvicorn.Server):
    def __init__(self, gateway: Any, listening: socket.socket, tls: ssl.SSLContext | None) -> None:
        config = uvicorn.Config(
            gateway,
            lifespan="on",
            ws="none",
            log_config=None,
            access_log=False,  # a token can be part of the URL
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            forwarded_allow_ips=environment.text("TRIMTAB_TRUSTED_PROXIES", "127.0.0.1,::1"),
        )
        super().__init__(config)
        self._gateway, self._listening, self._tls = gateway, listening, tls
        self._listener: Listener | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        make: Any = partial(Protocol, self.config, self.server_state, self.lifespan.state)
        if not access_log.isEnabledFor(logging.INFO):
            gateway = self._gateway
            proxies: Any = ProxyHeadersMiddleware(gateway, self.config.forwarded_allow_ips).trusted_hosts
            make = partial(ExpressProtocol, gateway.answer, gateway.repeats, self.server_state, proxies, make)
        if self.started:
            self._listener = Listener(self._listening, partial(TlsProtocol, self._tls, make) if self._tls else make)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        seconds = STOP_SECONDS + self._gateway.limits.polls.taken // 1000
        self.config.timeout_graceful_shutdown = min(seconds, LONGEST_STOP_SECONDS)
        if self._listener:
            self._listener.close()
        self._gateway.feed.close()  # or parked polls would hold the stop up
        latecomers = asyncio.create_task(self._turn_latecomers_away())
        await super().shutdown()
        latecomers.cancel()

    async def _turn_latecomers_away(self) -> None:
        """uvicorn asks each connection to end only once, and misses those whose handshake ends afterwards."""
        while True:
            await asyncio.sleep(0.5)
            for connection in list(self.server_state.connections):
                connection.shutdown()
