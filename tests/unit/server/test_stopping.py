import asyncio
import contextlib
import socket

import uvloop

from project.commands import tls
from project.gateway import server
from project.gateway.app import Gateway
from trimtab_agent.runtime.trust import tls_context


def test_a_caller_whose_handshake_ends_after_the_stop_began_is_turned_away(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "STOP_SECONDS", 600)
    monkeypatch.setattr(server, "LONGEST_STOP_SECONDS", 600)
    certificate = tls.issue(tmp_path, ["127.0.0.1"])
    trust = tls_context(certificate.ca.read_text())

    async def scene(listening):
        web = server.Server(Gateway(None), listening, certificate.server_context())
        web.config.lifespan = "off"
        web.config.load()
        web.lifespan = web.config.lifespan_class(web.config)
        await web.startup()
        late_reader, late_writer = await asyncio.open_connection(*listening.getsockname())
        early_reader, early_writer = await asyncio.open_connection(*listening.getsockname(), ssl=trust)
        early_writer.write(b"GET /agent/no-such-call HTTP/1.1\r\n\r\n")
        await early_reader.readline()
        web.server_state.tasks.add(slow_request := asyncio.Future())
        stopping = asyncio.create_task(web.shutdown())
        await early_reader.read()

        await late_writer.start_tls(trust, server_hostname="127.0.0.1")

        assert await late_reader.read() == b""
        web.server_state.tasks.remove(slow_request)
        await stopping
        early_writer.close()
        late_writer.close()

    with contextlib.closing(socket.create_server(("127.0.0.1", 0))) as listening:
        uvloop.run(asyncio.wait_for(scene(listening), 30))
