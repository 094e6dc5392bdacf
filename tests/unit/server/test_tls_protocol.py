import asyncio
import contextlib
import random
import socket
import uuid
from functools import partial

import aiohttp
import httpx
import pytest
import uvicorn
import uvloop
from uvicorn.server import ServerState

from apps.core.asgi import Reply, Request
from project.commands import tls
from project.gateway import tls_protocol
from project.gateway.app import Gateway
from project.gateway.express import ExpressProtocol
from project.gateway.protocol import Protocol
from project.gateway.tls_protocol import TlsProtocol
from trimtab_agent.runtime.identity import Identity
from trimtab_agent.runtime.link import Link
from trimtab_agent.runtime.trust import tls_context
from trimtab_agent.shared import wire

LAST_REQUEST = b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n"


async def scheme(scope, receive, send):
    await Reply(200, scope["scheme"].encode()).send(send)


@pytest.fixture
def serve(tmp_path):
    """Plays `scene(port, trust)` against an application behind TLS."""
    certificate = tls.issue(tmp_path, ["127.0.0.1"])

    async def played(application, scene):
        config = uvicorn.Config(application, log_config=None, lifespan="off", ws="none")
        http = partial(Protocol, config=config, server_state=ServerState(), app_state={})
        secured = partial(TlsProtocol, certificate.server_context(), http)
        with contextlib.closing(await asyncio.get_running_loop().create_server(secured, "127.0.0.1", 0)) as server:
            port, trust = server.sockets[0].getsockname()[1], tls_context(certificate.ca.read_text())
            return await asyncio.wait_for(scene(port, trust), 60)

    return lambda application, scene: uvloop.run(played(application, scene))


def test_large_bodies_stay_whole_and_apart(serve):
    bodies = [random.Random(seed).randbytes(300_000 + seed) for seed in range(8)]

    async def echo(scope, receive, send):
        await Reply(200, await Request(scope, receive).body(2**20)).send(send)

    async def scene(port, trust):
        async with httpx.AsyncClient(trust_env=False, verify=trust) as http:
            posts = (http.post(f"https://127.0.0.1:{port}/", content=body) for body in bodies)
            return [each.content for each in await asyncio.gather(*posts)]

    assert serve(echo, scene) == bodies


@pytest.mark.parametrize("skip_writelines", [True, False])
def test_a_real_agents_message_takes_the_express_way_in_one_record_or_two(tmp_path, monkeypatch, skip_writelines):
    monkeypatch.setattr(aiohttp.http_writer, "SKIP_WRITELINES", skip_writelines)
    certificate, poll = tls.issue(tmp_path, ["127.0.0.1"]), wire.Poll(topics={"x" * 3000: ""})

    async def echo(request):
        return Reply(200, await request.body(2**20))

    async def echoed():
        express = partial(ExpressProtocol, echo, Gateway(None).repeats, ServerState(), proxies=(), make_usual=None)
        secured = partial(TlsProtocol, certificate.server_context(), express)
        with contextlib.closing(await asyncio.get_running_loop().create_server(secured, "127.0.0.1", 0)) as server:
            url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            identity = Identity(uuid.uuid4(), "secret", ca=certificate.ca.read_text())
            async with aiohttp.ClientSession() as http:
                return await Link(url, identity, http).exchange("poll", poll, dict, timeout=60)

    assert asyncio.run(echoed()) == {"topics": poll.topics}


def test_a_request_counts_as_https_and_its_connection_ends_with_a_goodbye(serve):
    def ask(port, trust):
        plain = socket.create_connection(("127.0.0.1", port), 60)
        with trust.wrap_socket(plain, server_hostname="127.0.0.1", suppress_ragged_eofs=False) as secured:
            secured.sendall(LAST_REQUEST)
            return b"".join(iter(partial(secured.recv, 4096), b""))

    assert serve(scheme, partial(asyncio.to_thread, ask)).endswith(b"\r\n\r\nhttps")


@pytest.mark.parametrize(("sent", "patience"), [(LAST_REQUEST, 600), (b"", 0.01), (b"\x16\x03\x01", 0.01)])
def test_a_caller_who_does_not_shake_hands_is_dropped_unanswered(serve, monkeypatch, caplog, sent, patience):
    monkeypatch.setattr(tls_protocol, "HANDSHAKE_SECONDS", patience)

    async def scene(port, _):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer), contextlib.suppress(ConnectionResetError):
            writer.write(sent)
            return await reader.read()
        return b""

    assert b"HTTP" not in serve(scheme, scene)
    assert not caplog.records


def test_a_caller_who_does_not_read_holds_the_sender_back_and_is_missed_once_gone(serve):
    pieces, held, missed = 1000, asyncio.Event(), asyncio.Event()

    async def flood(scope, receive, send):
        request = Request(scope, receive)
        await send({"type": "http.response.start", "status": 200})
        asyncio.get_running_loop().call_soon(held.set)  # runs only once a `send` has to wait
        for _ in range(pieces):
            await send({"type": "http.response.body", "body": bytes(2**20), "more_body": True})
            if request.hung_up.done():
                missed.set()
                break

    async def scene(port, trust):
        _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=trust)
        writer.write(LAST_REQUEST)
        await held.wait()
        writer.transport.abort()
        return await missed.wait()

    assert serve(flood, scene)
