"""Agents' messages over a real connection, counting those that reach a handler and those that reach uvicorn."""

import asyncio
import contextlib
import re
from functools import partial
from unittest.mock import Mock

import msgspec
import pytest
import uvicorn
from django.db import OperationalError
from uvicorn.server import ServerState

from apps.agents import enrolment, heartbeats
from apps.agents.actions import revoke_host
from apps.agents.models import Agent
from apps.core.actor import SYSTEM
from apps.core.limits import Rate
from apps.core.live import write_database
from apps.monitoring.tracing import Traced
from apps.services.models import HostReport, orders_topic
from project.gateway import express, protocol
from project.gateway.agent_api import SMALL_MESSAGE_BYTES
from project.gateway.app import Gateway
from project.gateway.limits import Limits
from tests.support.rows import make_agent, report_in_full, service_report
from trimtab_agent.shared import wire

pytestmark = pytest.mark.usefixtures("database_thread")


class Line:
    def __init__(self, proxies=(), **small):
        self.proxies, self.clients = proxies, []
        self.agent, self.gateway, self.server = make_agent(), Gateway(None, Limits(**small)), ServerState()
        self.read_in_full = self.through_uvicorn = 0
        report_in_full(self.agent)
        self._digest = HostReport.objects.get().digest
        self.heartbeat = self.request()

    def request(self, call="heartbeat", body=None, more=""):
        body = body or msgspec.json.encode(wire.Heartbeat({"services": self._digest}))
        head = (
            f"POST {wire.PREFIX}{call} HTTP/1.1\r\nAuthorization: Bearer {self.agent.pk}:secret\r\n"
            f"{wire.SESSION_HEADER}: {self.agent.session}\r\n{more}Content-Length: {len(body)}\r\n\r\n"
        )
        return head.encode() + body

    async def ask(self, request=None):
        self.writer.write(request or self.heartbeat)
        return await self.answer()

    async def answer(self):
        self.head = await self.reader.readuntil(b"\r\n\r\n")
        body = await self.reader.readexactly(int(re.search(rb"content-length: (\d+)", self.head)[1]))
        return int(self.head[9:12]), msgspec.json.decode(body)

    async def until_read(self, requests):
        for _ in iter(lambda: self.read_in_full, requests):
            await asyncio.sleep(0)

    async def park(self, seconds):
        held, read = self.gateway.feed.index_of(orders_topic(self.agent.host_id)), self.read_in_full
        self.writer.write(self.request("poll", msgspec.json.encode(wire.Poll(wait=seconds, service_orders=held))))
        await self.until_read(read + 1)

    async def change(self, work):
        await write_database(work)
        await self.gateway.feed.catch_up()

    def run(self, scene):
        async def usual(scope, receive, send):
            self.read_in_full += 1
            self.through_uvicorn += 1
            await self.gateway(scope, receive, send)

        async def answer(request):
            self.read_in_full += 1
            self.clients.append(request.client)
            return await self.gateway.answer(request)

        async def played():
            await self.gateway.feed.catch_up()
            config = uvicorn.Config(Traced(usual), log_config=None, lifespan="off", ws="none")
            http = partial(protocol.Protocol, config, self.server, {})
            http = partial(express.ExpressProtocol, answer, self.gateway.repeats, self.server, self.proxies, http)
            server = await asyncio.get_running_loop().create_server(http, "127.0.0.1", 0)
            self.reader, self.writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            with contextlib.closing(server), contextlib.closing(self.writer):
                await asyncio.wait_for(scene(), 60)

        asyncio.run(played())


def test_a_repeat_is_answered_alike_and_stored_without_being_read(clock):
    line = Line()

    async def scene():
        first, first_head = await line.ask(), line.head
        await line.gateway._heartbeats.flush()
        clock.step(5)
        assert (await line.ask(), first[0]) == (first, 200)
        assert line.head != first_head
        assert re.sub(rb"\w{32}", b"ID", line.head) == re.sub(rb"\w{32}", b"ID", first_head)
        await line.gateway._heartbeats.flush()

    line.run(scene)
    assert (line.read_in_full, Agent.objects.get().last_in_step) == (1, clock.now)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda agent: revoke_host(agent.host, actor=SYSTEM), ("code", wire.REVOKED)),
        (enrolment.close_session, ("code", wire.NO_SESSION)),
        (lambda agent: report_in_full(agent, service_report("web"), seq=2), ("out_of_step", ["services"])),
    ],
)
def test_a_repeat_is_judged_afresh_once_what_it_rests_on_has_changed(change, said):
    line = Line()

    async def scene():
        await line.ask()
        await line.change(lambda: change(line.agent))
        for _ in ("the first time", "and the next"):
            assert said in (await line.ask())[1].items()

    line.run(scene)


def test_repeats_count_towards_the_agents_limit():
    line = Line(agent_requests=Rate("requests", per_second=0.001, burst=3))

    async def scene():
        assert [(await line.ask())[0] for _ in range(4)] == [200, 200, 200, 429]

    line.run(scene)


def test_a_process_that_cannot_store_heartbeats_refuses_repeats_too(monkeypatch):
    line = Line()
    monkeypatch.setattr(heartbeats, "_stamp", Mock(side_effect=OperationalError))

    async def scene():
        await line.ask()
        with pytest.raises(OperationalError):
            await line.gateway._heartbeats.flush()
        assert (await line.ask())[0] == 503

    line.run(scene)


@pytest.mark.parametrize(
    "more",
    [
        "X-Request-ID: from-a-proxy\r\n",
        "X-Forwarded-For: 192.0.2.1\r\n",
        "Connection: keep-alive\r\n",
        "Accept: */*\r\naccept: */*\r\n",
        "Accept:*/*\r\n",
        "Accept: */* \r\n",
        "Accept: \u00e9\r\n",
    ],
)
def test_an_unusual_request_hands_the_connection_to_uvicorn_and_gets_the_same_answer(more):
    line = Line()

    async def scene():
        plain = await line.ask()
        assert line.through_uvicorn == 0
        status, unusual = await line.ask(line.request(more=more))
        assert (status, unusual | {"is_direct": True}) == plain == await line.ask()
        assert unusual.get("is_direct", False) == ("Forwarded" not in more)
        assert (line.through_uvicorn, len(line.server.connections)) == (2, 1)

    line.run(scene)


@pytest.mark.parametrize("address", ["192.0.2.1", "2001:db8::1"])
def test_a_trusted_proxy_names_the_client_and_its_repeats_are_not_called_direct(address):
    line = Line(proxies={"127.0.0.1"})
    proxied = line.request(more=f"X-Forwarded-For: {address}\r\nX-Forwarded-Proto: https\r\n")

    async def scene():
        first = await line.ask(proxied)
        assert (first[0], "is_direct" in first[1]) == (200, False)
        assert await line.ask(proxied) == first

    line.run(scene)
    assert (line.clients, line.through_uvicorn) == ([address], 0)


@pytest.mark.parametrize("addresses", ["192.0.2.1, 192.0.2.2", "192.0.2.1:80", "unknown", "::1%a, 192.0.2.2"])
def test_what_is_not_one_address_is_left_for_uvicorn_to_judge(addresses):
    line = Line(proxies={"127.0.0.1"})

    async def scene():
        assert (await line.ask(line.request(more=f"X-Forwarded-For: {addresses}\r\n")))[0] == 200

    line.run(scene)
    assert (line.clients, line.through_uvicorn) == ([], 1)


def test_no_message_may_be_smaller_than_what_the_express_way_takes_unmeasured():
    assert express.LARGEST_REQUEST <= SMALL_MESSAGE_BYTES


def test_a_fault_in_a_handler_is_a_500_that_is_logged_and_costs_no_connection(monkeypatch, caplog):
    line = Line()

    async def scene():
        with monkeypatch.context() as broken:
            broken.setattr(line.gateway._heartbeats, "note", Mock(side_effect=KeyError))
            line.writer.write(line.heartbeat)
            assert (await line.reader.readuntil(b"\r\n\r\nInternal Server Error")).startswith(b"HTTP/1.1 500 ")
        assert (await line.ask())[0] == 200

    line.run(scene)
    assert "KeyError" in caplog.text


def test_a_parked_poll_outlasts_the_idle_limit_and_an_idle_connection_does_not(monkeypatch):
    line = Line()

    async def scene():
        await line.park(0.2)
        assert (await line.answer())[0] == 200
        assert await line.reader.read() == b""

    monkeypatch.setattr(express, "IDLE_SECONDS", 0.05)
    line.run(scene)


def test_a_stopping_server_answers_a_parked_poll_and_then_closes():
    line = Line()

    async def scene():
        await line.park(45)
        (connection,) = line.server.connections
        connection.shutdown()
        line.gateway.feed.close()
        assert ((await line.answer())[0], await line.reader.read()) == (200, b"")

    line.run(scene)


def test_a_caller_who_hangs_up_leaves_no_poll_behind():
    line = Line()

    async def scene():
        await line.park(45)
        line.writer.close()
        await asyncio.wait_for(asyncio.gather(*line.server.tasks), 30)
        assert (line.gateway.limits.polls.taken, line.server.connections) == (0, set())

    line.run(scene)


def test_two_requests_that_arrive_together_get_two_answers_each_time():
    line = Line()

    async def scene():
        for _ in range(2):
            assert [(await line.ask(line.heartbeat * 2))[0], (await line.answer())[0]] == [200, 200]

    line.run(scene)


def test_a_body_that_looks_like_a_repeat_is_a_body():
    line = Line()

    async def scene():
        await line.ask()
        line.writer.write(line.request("sync", line.heartbeat).removesuffix(line.heartbeat))
        await line.until_read(2)
        assert (await line.ask())[1]["code"] == "bad-message"

    line.run(scene)


def test_a_repeat_does_not_overtake_a_parked_poll():
    line = Line()

    async def scene():
        await line.ask()
        await line.park(0.05)
        assert "index" in (await line.ask())[1]
        assert "heartbeat_seconds" in (await line.answer())[1]

    line.run(scene)


def test_short_of_files_a_repeats_connection_is_closed_too(monkeypatch):
    line = Line()

    async def scene():
        await line.ask()
        monkeypatch.setattr(protocol, "SHEDDING", (0, 0))
        assert (await line.ask())[0] == 200
        assert (b"connection: close" in line.head, await line.reader.read(), line.read_in_full) == (True, b"", 1)

    line.run(scene)
