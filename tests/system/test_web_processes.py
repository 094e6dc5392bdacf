"""How `trimtab web --workers 2` starts, stops and mends itself."""

import contextlib
import http.client
import os
import signal
import socket

import pytest

from project.commands.endpoint import claim
from tests.support.fleet import READ_ALL
from tests.support.programs import command_line, is_listening
from tests.support.waiting import PATIENCE, until

READ = "/v1/catalog/service/web"


@pytest.fixture
def pair(own_server):
    server = own_server(workers=2, ACCESS_LOG="on")
    server.web.options["start_new_session"] = True  # a group of its own, as a shell would give it
    server.start_web()
    until(lambda: len(server.web_processes()) == 2, "both web processes")
    return server


@contextlib.contextmanager
def connections(server, count=16):
    """So many that both web processes get some."""
    with contextlib.ExitStack() as stack:
        made = [http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE) for _ in range(count)]
        yield [stack.enter_context(contextlib.closing(each)) for each in made]


def ask(connection, path):
    connection.request("GET", path)
    with connection.getresponse() as answer:
        answer.read()
        return answer


@pytest.mark.parametrize(
    "stop",
    [lambda pid: os.kill(pid, signal.SIGTERM), lambda pid: os.killpg(pid, signal.SIGINT)],
    ids=["SIGTERM", "Ctrl-C"],
)
def test_a_stop_answers_parked_reads_and_waits_for_no_idle_connection(pair, stop):
    pids, read = pair.web.pids, f"{READ}?token={pair.admin_secret}"
    with connections(pair) as parked, socket.create_connection(("127.0.0.1", pair.port)):
        for each in parked:
            each.request("GET", f"{read}&wait=10m&index={ask(each, read).headers['X-Consul-Index']}")
        assert all(pair.is_healthy() for _ in parked)  # by which time they have arrived

        stop(pair.web.pid)

        assert {each.getresponse().status for each in parked} == {200}
        assert pair.web.wait() == 0
    assert not any(map(command_line, pids))
    assert "Killing" not in pair.web.output()
    assert (f"GET {READ} 200" in pair.web.output(), pair.admin_secret in pair.web.output()) == (True, False)


def test_a_dead_web_process_is_replaced_and_none_outlives_the_main_one(pair):
    os.kill(killed := pair.web.pids[1], signal.SIGKILL)

    until(lambda: killed not in (pids := pair.web_processes()) and len(pids) == 2, "its successor")
    assert all(pair.is_healthy() for _ in range(16))
    assert "Unexpected exit" in pair.web.output()

    pids = pair.web.pids
    pair.web.kill()
    until(lambda: not any(map(command_line, pids)) and not is_listening(pair.port), "every process to end")


def test_web_processes_that_keep_dying_stop_the_server_with_an_error(pair):
    def has_given_up():
        for pid in pair.web.pids[1:]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not pair.web.running

    until(has_given_up, "the main process to give up")

    assert (pair.web.wait(), "crash loop" in pair.web.output()) == (1, True)


@pytest.mark.both_stacks
def test_a_deleted_token_is_refused_at_once_by_every_web_process(pair):
    with connections(pair) as readers:
        for _ in range(5):
            token = pair.token(rules=READ_ALL)
            assert {ask(each, f"{READ}?token={token.secret}").status for each in readers} == {200}
            pair.delete(token)
            assert {ask(each, f"{READ}?token={token.secret}").status for each in readers} == {403}


def test_on_all_ipv6_addresses_an_ipv4_agent_keeps_its_plain_address(own_server):
    server = own_server(TLS="off")
    server.web = server.process("web", "--bind", f"[::]:{server.port}")
    server.start_web()

    server.agent().add("web")

    assert [each["Address"] for each in server.read("catalog/service/web")] == ["127.0.0.1"]


def test_a_second_server_never_shares_the_port(server, own_server):
    second = own_server()
    running = second.web_on(server.port, workers=2)
    assert running.start().wait() == 1
    assert running.output().endswith("Address already in use. Choose another with --bind.\n")

    with claim("127.0.0.1", second.port):
        assert second.web.start().wait() == 1
    assert "Another Trimtab is starting" in second.web.output()
