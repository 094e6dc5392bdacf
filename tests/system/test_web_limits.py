"""What the real server does with a caller that sends too much, or stalls."""

import contextlib
import http.client
import socket
from pathlib import Path

import pytest

from apps.core.middleware import LONGEST_URL
from tests.support.fleet import Server
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.xdist_group("web limits")
LARGE_FILE = "/static/drf_spectacular_sidecar/swagger-ui-dist/swagger-ui-bundle.js"
MIB = 2**20


@pytest.fixture(scope="module")
def web(tmp_path_factory, stack_env):
    env = {**stack_env(), "TRIMTAB_UPLOAD_STALL": "2"}
    server = Server(tmp_path_factory.mktemp("limits"), env, migrated=True, workers=2)
    try:
        server.start_web()
        until(lambda: len(server.web_processes()) == 2, "both web processes")
        yield server
    finally:
        server.stop()
    assert "Traceback" not in server.logs()


def answer_to(server, request):
    """As a plain client has it, which reads nothing until it has sent all."""
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as connection:
        connection.sendall(request)
        with http.client.HTTPResponse(connection) as answer:
            answer.begin()
            return answer.status, answer.read().decode()


def post(path, size, sent=None, more=""):
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\n{more}Content-Length: {size}\r\n\r\n"
    return head.encode() + bytes(size if sent is None else sent)


def get(path, more=""):
    return f"GET {path} HTTP/1.1\r\nHost: x\r\n{more}\r\n".encode()


CASES = {
    "a long URL": (lambda: get("/?" + "a" * LONGEST_URL), 414, "limit of 8192"),
    "a URL that is not ASCII": (lambda: get("/?q=é"), 400, "Percent-encode"),
    "a NUL": (lambda: get("/v1/catalog/service/%00"), 400, "NUL"),
    "many fields": (lambda: get("/?" + "a&" * 1001), 400, "limit of 1000 fields"),
    "many headers": (lambda: get("/", "X: a\r\n" * 100), 431, ""),
    "a head at the limit": (lambda: get("/healthz", f"X: {'a' * 65_000}\r\n"), 200, "ok"),
    "a head beyond it": (lambda: get("/", f"X: {'a' * 132_000}\r\n"), 431, ""),
    "no Host": (lambda: b"GET /healthz HTTP/1.0\r\n\r\n", 200, "ok"),
    "a large body": (lambda: post("/api/v1/tokens/", 20 * MIB), 413, "limit of 512 KiB"),
    "a large message": (lambda: post("/agent/v1/enrol", 20 * MIB), 413, "too-large"),
    "a large upload from a stranger": (lambda: post("/api/v1/images/", 20 * MIB), 401, "detail"),
    "a body of no length": (lambda: get("/", "Transfer-Encoding: chunked\r\n") + b"0\r\n\r\n", 411, "Content-Length"),
    "a form that stalls": (lambda: post("/login/", 8, sent=4), 408, "stalled for 2 s"),
    "a message that stalls": (lambda: post("/agent/v1/enrol", 8, sent=4), 408, "stalled for 2 s"),
}


@pytest.mark.parametrize("case", CASES)
def test_each_limit_has_a_clear_answer(web, case):
    request, status, words = CASES[case]

    answer = answer_to(web, request())

    assert (answer[0], words in answer[1]) == (status, True), answer


@pytest.mark.parametrize(("path", "status"), [("/api/v1/tokens/", 413), ("/api/v1/images/", 401)])
def test_a_caller_whose_body_comes_after_the_refusal_is_not_cut_off(web, path, status):
    with socket.create_connection(("127.0.0.1", web.port), PATIENCE) as connection:
        connection.sendall(post(path, 20 * MIB, sent=0))
        with http.client.HTTPResponse(connection) as answer:
            answer.begin()
            connection.sendall(bytes(20 * MIB))

            assert (answer.status, answer.read()[-1:]) == (status, b"}")


def servers_end_is_open(server, connection):
    ends = [f"0100007F:{port:04X}" for port in (server.port, connection.getsockname()[1])]
    return any(line.split()[1:3] == ends for line in Path("/proc/net/tcp").read_text().splitlines())


def test_readers_who_stall_are_dropped_and_hold_up_nobody(web):
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(socket.socket()) for _ in range(12)]
        for reader in readers:
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.connect(("127.0.0.1", web.port))
            reader.sendall(get(LARGE_FILE, "Cookie: stalls=1\r\n") * 4)
        assert all(servers_end_is_open(web, reader) for reader in readers)

        whole = web.http.get(LARGE_FILE)
        assert len(whole.content) == int(whole.headers["Content-Length"]) > MIB
        until(lambda: not any(servers_end_is_open(web, reader) for reader in readers), "the readers to be dropped")

    assert answer_to(web, get(LARGE_FILE, "Cookie: stalls=1\r\n"))[0] == 200  # their threads are free again
