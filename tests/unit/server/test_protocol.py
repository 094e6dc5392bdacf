import asyncio
import random
import ssl

import httpx
import pytest
import uvicorn
import uvloop
from uvicorn.server import ServerState

from apps.core.asgi import Reply, Request
from project.commands import tls
from project.gateway import protocol
from project.gateway.protocol import JoiningTransport
from project.gateway.tls_protocol import TlsProtocol
from trimtab_agent.runtime.trust import tls_context

HEAD = b"HTTP/1.1 200 OK\r\n\r\n"


class Wire(list):
    write = list.append

    def close(self):
        self.append("closed")

    def is_closing(self):
        return "closed" in self


@pytest.mark.parametrize(
    ("then", "sent"),
    [
        (lambda transport: transport.write(b"body"), [HEAD + b"body"]),
        (lambda transport: None, [HEAD]),
        (lambda transport: transport.close(), [HEAD, "closed"]),
    ],
)
def test_a_head_goes_with_its_body_and_is_never_lost(then, sent):
    async def answer():
        transport = JoiningTransport(wire)
        transport.write(HEAD)
        then(transport)
        await asyncio.sleep(0)

    wire = Wire()
    asyncio.run(answer())
    assert wire == sent


async def listening():
    async def application(scope, receive, send):
        await Reply(200, b"").send(send)

    config = uvicorn.Config(application, log_config=None, lifespan="off", ws="none")
    loop = asyncio.get_running_loop()
    return await loop.create_server(lambda: protocol.Protocol(config, ServerState(), {}), "127.0.0.1", 0)


def test_a_head_that_does_not_end_is_refused_and_earlier_ones_do_not_count_towards_it():
    async def statuses(*requests):
        async with await listening() as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            answers = []
            for request in requests:
                writer.write(request)
                answers.append((await reader.readuntil(b"\r\n\r\n"))[9:12])
            writer.close()
            return answers

    start = b"GET / HTTP/1.1\r\nX: "
    large, endless = start + b"x" * 50_000 + b"\r\n\r\n", start + b"x" * protocol.LARGEST_HEAD
    assert asyncio.run(statuses(large, large, endless)) == [b"200", b"200", b"431"]


def test_short_of_files_only_a_poll_keeps_its_connection(monkeypatch):
    async def kept(call):
        server = await listening()
        async with server, httpx.AsyncClient(trust_env=False, verify=False) as http:
            response = await http.post(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/agent/v1/{call}")
            return response.headers.get("connection") != "close"

    assert asyncio.run(kept("heartbeat"))
    monkeypatch.setattr(protocol, "SHEDDING", (0, 0))
    assert (asyncio.run(kept("heartbeat")), asyncio.run(kept("poll"))) == (False, True)


def test_large_bodies_that_share_the_one_tls_buffer_stay_whole_and_apart(tmp_path):
    certificate = tls.issue(tmp_path, ["127.0.0.1"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.chain)
    bodies = [random.Random(seed).randbytes(300_000 + seed) for seed in range(8)]

    async def echo(scope, receive, send):
        await Reply(200, await Request(scope, receive).body(2**20)).send(send)

    async def echoed():
        config = uvicorn.Config(echo, log_config=None, lifespan="off", ws="none")
        server = await asyncio.get_running_loop().create_server(
            lambda: TlsProtocol(config=config, server_state=ServerState(), app_state={}), "127.0.0.1", 0, ssl=context
        )
        async with server, httpx.AsyncClient(trust_env=False, verify=tls_context(certificate.ca.read_text())) as http:
            url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
            return [each.content for each in await asyncio.gather(*(http.post(url, content=body) for body in bodies))]

    assert uvloop.run(echoed()) == bodies
