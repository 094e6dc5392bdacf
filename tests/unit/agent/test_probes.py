"""The gRPC, HTTP/2, TLS and UDP probes, against real servers on loopback."""

import asyncio
import json
import socket
import subprocess
import sys

import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import StreamEnded

from tests.support.grpc_server import TLS_NAME, health_server
from tests.support.programs import free_port
from trimtab_agent.services import probes
from trimtab_agent.services.probes import Prober
from trimtab_agent.shared.definitions import read_check
from trimtab_agent.shared.documents import parse_json
from trimtab_agent.shared.fields import Fields

pytestmark = pytest.mark.xdist_group("grpc")


@pytest.fixture(scope="module")
def grpc(tmp_path_factory):
    with health_server(tmp_path_factory.mktemp("grpc")) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(server.ca))
        probes._tls.cache_clear()
        yield server
    probes._tls.cache_clear()


async def probe(**fields):
    body = json.dumps({"Name": "a", "Interval": "1s", "Timeout": "60s", **fields})
    return await Prober(None, None).probe(read_check(Fields(parse_json(body)), allow_scripts=False))


@pytest.mark.parametrize(
    ("kind", "target", "fields", "status", "words"),
    [
        ("GRPC", "{plain}", {}, "passing", ": SERVING"),
        ("GRPC", "{plain}/", {"TLSServerName": "unused"}, "passing", ": SERVING"),
        ("GRPC", "{plain}/shop.Cart", {}, "passing", "/shop.Cart: SERVING"),
        ("GRPC", "{plain}/shop.Down", {}, "critical", "/shop.Down: NOT_SERVING"),
        ("GRPC", "{plain}/shop.Typo", {}, "critical", "/shop.Typo: NOT_FOUND"),
        ("GRPC", "{closed}", {}, "critical", ": Connection refused"),
        ("GRPC", "{secure}", {"GRPCUseTLS": True, "TLSServerName": TLS_NAME}, "passing", ": SERVING"),
        ("GRPC", "{secure}", {"GRPCUseTLS": True, "TLSSkipVerify": True}, "passing", ": SERVING"),
        ("GRPC", "{secure}", {"GRPCUseTLS": True}, "critical", ": certificate not trusted (IP address mismatch"),
        ("GRPC", "{secure}", {}, "critical", "if the service speaks TLS, set GRPCUseTLS"),
        ("GRPC", "{plain}", {"GRPCUseTLS": True}, "critical", ": TLS handshake failed"),
        ("H2PING", "{secure}", {"TLSServerName": TLS_NAME}, "passing", ": Success"),
        ("H2PING", "{plain}", {"H2PingUseTLS": False}, "passing", ": Success"),
        ("H2PING", "{secure}", {}, "critical", ": certificate not trusted"),
        ("TCP", "{secure}", {"TCPUseTLS": True, "TLSServerName": TLS_NAME}, "passing", ": Success"),
        ("TCP", "{secure}", {"TCPUseTLS": True}, "critical", ": certificate not trusted"),
    ],
)
def test_a_probe_of_a_grpc_server_gives_its_state_or_the_cause(grpc, kind, target, fields, status, words):
    address = target.format(plain=grpc.plain, secure=grpc.secure, closed=f"127.0.0.1:{free_port()}")

    result = asyncio.run(probe(**{kind: address}, **fields))

    assert (result.status, words in result.output) == (status, True), result.output


@pytest.mark.parametrize("fields", [{"GRPC": "{}"}, {"H2PING": "{}", "H2PingUseTLS": False}])
def test_a_server_that_hangs_up_and_then_hangs_fails_both_probes(fields):
    async def both():
        answers, held = [b"HTTP/1.1 400 Bad Request\r\n\r\n"], []

        async def serve(reader, writer):
            await reader.read(1000)
            held.append(writer)
            if answers:
                writer.write(answers.pop())
                writer.close()

        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            given = {key: value and address for key, value in fields.items()}
            results = [await probe(**given), await probe(**given, Timeout="1s")]
            for writer in held:
                writer.close()
            return results

    cut_off, hung = asyncio.run(both())

    assert (cut_off.status, cut_off.hung, hung.status, hung.hung) == ("critical", False, "critical", True)


SERVING = b"\0\0\0\0\2\x08\1"


@pytest.mark.parametrize(
    ("chunks", "trailers", "status", "words"),
    [
        ([SERVING[:3], SERVING[3:]], {"grpc-status": "0"}, "passing", "SERVING"),
        ([b"\0\xff\xff\xff\xff", *[bytes(16000)] * 4], None, "critical", "the answer is longer than 32 KiB"),
        ([SERVING, *[b""] * 4000], None, "critical", "the answer is longer than 32 KiB"),
        ([SERVING], {"grpc-status": "14", "grpc-message": "no%20db"}, "critical", "UNAVAILABLE\nno db"),
        ([SERVING], {"other": "0"}, "critical", "the answer is not gRPC (HTTP status 200)"),
        ([SERVING[:-1]], {"grpc-status": "0"}, "critical", "the answer is no gRPC health status"),
        ([], {"grpc-status": "0"}, "critical", "the answer is no gRPC health status"),
    ],
)
def test_a_grpc_probe_passes_only_a_whole_answer_and_stops_reading_one_with_no_end(chunks, trailers, status, words):
    async def serve(reader, writer):
        connection = H2Connection(H2Configuration(client_side=False))
        connection.initiate_connection()
        while not any(isinstance(event, StreamEnded) for event in connection.receive_data(await reader.read(1000))):
            pass
        connection.send_headers(1, [(":status", "200"), ("content-type", "application/grpc")])
        for chunk in chunks:
            connection.send_data(1, chunk)
        if trailers:
            connection.send_headers(1, list(trailers.items()), end_stream=True)
        writer.write(connection.data_to_send())
        writers.append(writer)

    async def ask():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            result = await probe(GRPC=f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
            writers.pop().close()
            return result

    writers = []
    result = asyncio.run(ask())

    assert (result.status, result.output.partition(": ")[2]) == (status, words)


def test_a_udp_probe_fails_only_when_it_is_refused():
    async def three():
        with socket.socket(type=socket.SOCK_DGRAM) as listener:
            listener.bind(("127.0.0.1", 0))
            address = f"localhost:{listener.getsockname()[1]}"
            loop = asyncio.get_running_loop()
            loop.add_reader(listener, lambda: listener.sendto(b"here", listener.recvfrom(1)[1]))
            answered = await probe(UDP=address)
            loop.remove_reader(listener)
            silent = await probe(UDP=address, Timeout="2s")
        return answered, silent, await probe(UDP=address)

    assert [(result.status, result.output.partition(": ")[2]) for result in asyncio.run(three())] == [
        ("passing", "Success"),
        ("passing", "no answer, and no refusal"),
        ("critical", "Connection refused"),
    ]


def test_an_agent_with_no_such_check_loads_no_library_for_it():
    code = "import sys, trimtab_agent.daemon; sys.exit(bool({'grpclib', 'h2', 'google.protobuf'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
