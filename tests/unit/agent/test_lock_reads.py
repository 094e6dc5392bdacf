"""A parked read of a lock, against a scripted server and a clock that only they move."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import make_mocked_request
from yarl import URL

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.services.http import locks
from trimtab_agent.shared.durations import parse_duration
from trimtab_agent.shared.sessions import NOTICE_SECONDS, SHORTEST_TTL


class Server:
    def __init__(self):
        self.now, self.asked = 0.0, []
        self.changes_at, self.slowness = 1e9, lambda: 0
        self.stalls_at, self.refuses = 1e9, lambda: False
        self.reads = locks.LockReads(self)

    async def sleep(self, seconds):
        self.now += seconds

    async def ask(self, _method, path, _secret, timeout, only_news):
        self.asked.append(query := URL(path).query)
        if self.refuses():
            raise Unreachable("refused")
        waited = self.now + parse_duration(query["wait"]) if "index" in query else self.now
        answered = max(min(waited, self.changes_at), self.now)
        arrives = answered + self.slowness()
        if arrives >= self.stalls_at or arrives > self.now + timeout:
            self.now += timeout
            raise Unreachable("did not answer in time")
        self.now = arrives
        if only_news and "index" in query and answered < self.changes_at:
            return 304, {"X-Consul-Index": "7"}, b""
        return 200, {"X-Consul-Index": "8" if answered >= self.changes_at else "7"}, str(answered).encode()

    def read(self, query="?index=7"):
        return asyncio.run(self.reads.read(make_mocked_request("GET", f"/v1/kv/lock{query}")))


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.setattr(locks, "time", SimpleNamespace(monotonic=lambda: server.now))
    monkeypatch.setattr(locks, "asyncio", server)
    return server


def test_a_read_waits_as_long_as_it_asked_and_always_asks_for_the_present(server):
    assert (server.read("?index=7&wait=45s&stale").status, server.now) == (200, 45)
    assert {("consistent" in query, "stale" in query) for query in server.asked} == {(True, False)}


def test_a_change_ends_the_wait(server):
    server.changes_at = 30.5
    assert (server.read().headers["X-Consul-Index"], server.now) == ("8", 30.5)


@pytest.mark.parametrize("cut_at", [0, 0.1, 1.9, 2.1, 100.01, 101.99])
def test_a_holder_that_is_cut_off_is_told_before_its_session_can_end(server, cut_at):
    server.stalls_at = cut_at
    answer = server.read()
    assert (answer.status, answer.text.startswith("No cluster leader")) == (500, True)
    assert server.now - cut_at <= NOTICE_SECONDS <= SHORTEST_TTL


def test_a_clients_retries_fail_quickly_and_patience_comes_back(server):
    server.stalls_at = 0
    server.read()
    for _ in range(5):  # as Vault does
        server.now += 2
        server.read()
    assert server.now == 5 + 5 * 3

    server.stalls_at, server.slowness = 1e9, lambda: 3
    server.now += 16
    assert server.read("").status == 200


def test_a_short_restart_of_the_server_costs_no_lock(server):
    server.refuses, server.changes_at = lambda: 20 <= server.now < 26, 60
    assert (server.read().status, server.now) == (200, 60)


def test_an_answer_that_was_long_on_its_way_is_asked_for_again(server):
    server.changes_at, server.slowness = 20.5, lambda: 6 if server.now == 20 else 0
    assert (server.read().body, server.now) == (b"26.5", 26.5)
