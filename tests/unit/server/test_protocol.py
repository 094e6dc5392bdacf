import asyncio
from functools import partial

import httpx
import pytest
import uvicorn
from uvicorn.server import ServerState

from apps.core.asgi import Reply
from project.gateway import protocol
from project.gateway.protocol import JoiningTransport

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
    http = partial(protocol.Protocol, config=config, server_state=ServerState(), app_state={})
    return await loop.create_server(http, "127.0.0.1", 0)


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
    assert asyncio.run(statuses(start + b"x" * 90_000 + b"\r\n\r\n")) == [b"431"]


def test_short_of_files_only_a_poll_keeps_its_connection(monkeypatch):
    async def kept(call):
        server = await listening()
        async with server, httpx.AsyncClient(trust_env=False, verify=False) as http:
            response = await http.post(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/agent/v1/{call}")
            return response.headers.get("connection") != "close"

    assert asyncio.run(kept("heartbeat"))
    monkeypatch.setattr(protocol, "SHEDDING", (0, 0))
    assert (asyncio.run(kept("heartbeat")), asyncio.run(kept("poll"))) == (False, True)
