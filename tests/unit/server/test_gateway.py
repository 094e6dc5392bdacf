"""The gateway in this process, with small limits and a clock that stands still."""

import asyncio
import threading
import uuid
from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import msgspec
import pytest
from django.db import OperationalError, connections
from django.test.utils import CaptureQueriesContext

from apps.agents import heartbeats
from apps.agents.models import Agent
from apps.agents.sections import Patience
from apps.core import limits, live
from apps.core.changes import touch, writing
from apps.core.limits import Places, Rate
from apps.core.storage import LOST_DATABASE
from apps.monitoring.status import sync
from apps.services.models import Service
from apps.services.slices import load_slice
from project.gateway.app import Gateway
from project.gateway.chores import Chore
from project.gateway.limits import Limits
from project.gateway.shared_index import SharedIndex
from tests.support.rows import (
    join_request,
    make_agent,
    make_agents,
    make_token,
    report_in_full,
    service_report,
    writing_to,
)
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.credentials import proof_of

PARKED = wire.Poll(wait=45, service_orders=1)
pytestmark = pytest.mark.usefixtures("database_thread")


@pytest.fixture(autouse=True)
def moment(monkeypatch):
    moment = SimpleNamespace(now=1000.0)
    for module in (limits, heartbeats):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: moment.now))
    return moment


class Front:
    def __init__(self, django=None, shared_index=None, **small):
        chosen = Limits()
        assert small.keys() <= vars(chosen).keys()
        vars(chosen).update(small)
        self.gateway = Gateway(django, chosen, shared_index)

    def _http(self, address):
        return httpx.AsyncClient(transport=httpx.ASGITransport(self.gateway, client=(address, 1)), base_url="http://x")

    def send(self, agent, call, message=None, secret="secret", address="192.0.2.1"):
        headers = {"Authorization": f"Bearer {agent.pk}:{secret}", wire.SESSION_HEADER: agent.session} if agent else {}
        content = msgspec.json.encode(message or {})
        return asyncio.ensure_future(self._http(address).post(wire.PREFIX + call, headers=headers, content=content))

    def read(self, secret, query="", address="192.0.2.1"):
        path = f"/v1/catalog/service/web{query}"
        return asyncio.ensure_future(self._http(address).get(path, headers={"X-Consul-Token": secret}))

    def run(self, scene):
        async def played():
            await self.gateway.feed.catch_up()
            await asyncio.wait_for(scene(), 60)

        asyncio.run(played())


async def until(holds):
    for _ in iter(holds, True):
        await asyncio.sleep(0.001)


def refusal(response):
    assert response.headers["Retry-After"] == "5"
    return response.status_code, response.json()["code"]


def test_parked_polls_are_limited_for_each_agent_and_in_all():
    first, second = make_agents(2)
    front = Front(polls=(polls := Places("parked polls", each=2, total=3)))

    async def scene():
        parked = [front.send(first, "poll", PARKED) for _ in range(2)]
        await until(lambda: polls.taken == 2)
        one_too_many = await front.send(first, "poll", PARKED)
        assert refusal(one_too_many) == (429, wire.OVER_LIMIT)
        assert "the limit is 2 at a time for one caller" in one_too_many.text

        parked.append(front.send(second, "poll", PARKED))
        await until(lambda: polls.taken == 3)
        assert refusal(await front.send(second, "poll", PARKED)) == (503, wire.BUSY)
        assert (await front.send(second, "poll", wire.Poll())).is_success
        assert (await front.send(second, "heartbeat")).is_success

        front.gateway.feed.close()
        assert [each.status_code for each in await asyncio.gather(*parked)] == [200] * 3
        assert polls.taken == 0

    front.run(scene)


def test_blocking_reads_are_limited_and_crowd_out_no_agent():
    agent, secret = make_agent(), make_token().secret
    front = Front(blocking_reads=(reads := Places("blocking reads", each=1, total=2)))

    async def scene():
        parked = [front.read(secret, "?index=1", address) for address in ("192.0.2.1", "192.0.2.2")]
        await until(lambda: reads.taken == 2)
        assert (await front.read(secret, "?index=1")).status_code == 429
        full = await front.read(secret, "?index=1", "192.0.2.3")
        assert (full.status_code, "the limit is 2 at a time" in full.text) == (503, True)
        assert (await front.read(secret)).is_success

        parked.append(front.send(agent, "poll", PARKED))
        await until(lambda: front.gateway.limits.polls.taken == 1)
        front.gateway.feed.close()
        assert [each.status_code for each in await asyncio.gather(*parked)] == [200] * 3

    front.run(scene)


def test_bad_credentials_are_slowed_and_good_ones_from_the_same_address_are_not(moment):
    agent, secret, joining = make_agent(), make_token().secret, join_request("web-2")
    stranger = msgspec.structs.replace(joining, join_key="wrong", agent_id=uuid.uuid4())
    front = Front(bad_credentials=Rate("bad credentials", per_second=1, burst=3))

    async def bad_tries(**options):
        answers = [
            await front.send(agent, "heartbeat", secret="wrong", **options),
            await front.send(None, "enrol", stranger, **options),
            await front.read("wrong", **options),
        ]
        return [each.status_code for each in answers]

    async def scene():
        assert await bad_tries() == [401, 403, 403]
        assert await bad_tries() == [429, 429, 429]
        assert await bad_tries(address="192.0.2.2") == [401, 403, 403]
        assert (await front.send(agent, "heartbeat")).is_success
        assert (await front.read(secret)).is_success
        for _ in ("joins", "asks again, its token used up"):
            assert (await front.send(None, "enrol", joining)).is_success
        moment.now += 1
        assert await bad_tries() == [401, 429, 429]

    front.run(scene)


def test_a_runaway_agent_is_slowed_and_its_neighbour_is_not(moment):
    runaway, neighbour = make_agents(2)
    front = Front(agent_requests=Rate("requests", per_second=2, burst=4))

    async def served(agent, times):
        return sum([(await front.send(agent, "heartbeat")).is_success for _ in range(times)])

    async def scene():
        assert await served(runaway, 10) == 4
        assert refusal(await front.send(runaway, "sync", wire.Sync(1))) == (429, wire.OVER_LIMIT)
        assert await served(neighbour, 4) == 4
        moment.now += 1
        assert await served(runaway, 10) == 2

    front.run(scene)


def test_one_agent_cannot_fill_the_queue_and_a_write_that_waits_too_long_is_refused_meanwhile(database_thread):
    agent, free = make_agent(), threading.Event()
    Agent.objects.update(heard_in_step=-100)
    front = Front(agent_calls=Places("calls", each=1), patience=Patience(write=0.3))

    async def scene():
        await front.send(agent, "poll", wire.Poll())  # so that it is known without the database
        stuck = database_thread.submit(free.wait, 60)
        await until(stuck.running)
        both = [front.send(agent, "sync", wire.Sync(seq, services=(service_report("web"),))) for seq in (1, 2)]
        assert sorted(map(refusal, await asyncio.gather(*both))) == [(429, wire.OVER_LIMIT), (503, wire.BUSY)]
        free.set()
        await front.gateway._heartbeats.flush()

    front.run(scene)
    assert not Service.objects.exists()
    assert Agent.objects.get().heard_in_step == 0  # the server's delay is not held against it
    assert sync().agents_behind == 1  # but it shows


def test_a_process_that_cannot_store_heartbeats_refuses_them(monkeypatch):
    agent, front = make_agent(), Front()

    async def scene():
        with monkeypatch.context() as broken:
            broken.setattr(heartbeats.Heartbeats, "_stamp", Mock(side_effect=OperationalError))
            with pytest.raises(OperationalError):
                await front.gateway._heartbeats.flush()
        assert refusal(await front.send(agent, "heartbeat")) == (503, wire.BUSY)
        await front.gateway._heartbeats.flush()
        assert (await front.send(agent, "heartbeat")).is_success

    front.run(scene)


@pytest.mark.parametrize(("size", "period", "seconds"), [(650, 10, 0), (1300, 10, 10), (10_000, 2, 16)])
def test_only_a_large_fleet_spreads_its_return_and_never_over_many_periods(settings, size, period, seconds):
    settings.HEARTBEAT_SECONDS = period
    gathered = heartbeats.Heartbeats(lambda: None)
    gathered.fleet_size = size

    assert gathered.return_seconds == seconds


def test_with_the_database_away_each_caller_is_told_so_in_its_own_shape(monkeypatch):
    agent, front = make_agent(), Front()

    async def scene():
        monkeypatch.setattr(live, "drop_if_spent", Mock(side_effect=OperationalError))
        to_agent, to_client = await front.send(agent, "heartbeat"), await front.read("secret")
        failure = msgspec.json.decode(to_agent.content, type=wire.Failure)
        assert (to_agent.status_code, failure) == (503, wire.Failure("", LOST_DATABASE))
        assert (to_client.status_code, to_client.text) == (503, LOST_DATABASE)

    front.run(scene)


def test_callers_who_catch_up_together_share_a_read_and_go_on_in_one_turn_of_the_loop(monkeypatch):
    monkeypatch.setattr(live.changes, "changed_since", read := Mock(return_value={}))

    async def scene():
        feed = live.ChangeFeed()
        callers = [asyncio.create_task(feed.catch_up()) for _ in range(100)]
        await callers[0]
        return sum(caller.done() for caller in callers)

    assert (asyncio.run(scene()), read.call_count) == (100, 1)


def test_a_caller_who_comes_during_a_read_waits_for_the_next(monkeypatch):
    begun, free, answers = threading.Event(), threading.Event(), iter([{"topic": 5}, {"topic": 6}])

    def changed_since(_index):
        begun.set()
        free.wait()
        return next(answers)

    monkeypatch.setattr(live.changes, "changed_since", changed_since)

    async def scene():
        feed = live.ChangeFeed()
        early = asyncio.create_task(feed.catch_up())
        await until(begun.is_set)
        asyncio.get_running_loop().call_soon(free.set)
        await feed.catch_up()
        return early.done(), feed.index_of("topic")

    assert asyncio.run(scene()) == (True, 6)


def test_what_one_web_process_has_acknowledged_the_others_answer_from():
    agent, token, shared = make_agent(), make_token(writing_to("web")), SharedIndex()
    first, second = Front(shared_index=shared), Front(shared_index=shared)

    async def scene():
        before = await second.read(token.secret)
        await first.send(agent, "sync", wire.Sync(1, full=True, services=(service_report("web", token),)))
        after = await second.read(token.secret)
        assert int(before.headers["X-Consul-Index"]) < int(after.headers["X-Consul-Index"])

    second.run(scene)


def test_a_web_process_in_trouble_ends_the_connection_so_that_the_agent_can_reach_another(monkeypatch):
    agent, front = make_agent(), Front()
    monkeypatch.setattr(heartbeats, "_stamp", Mock(side_effect=OperationalError))

    async def scene():
        assert "Connection" not in (await front.send(agent, "heartbeat")).headers
        await Chore("store heartbeats", front.gateway._heartbeats.flush, 1, is_duty=True).do()
        assert (await front.send(agent, "heartbeat")).headers["Connection"] == "close"

    front.run(scene)


def test_a_request_whose_caller_left_while_it_waited_never_reaches_django():
    free, seen, sent = threading.Event(), [], []

    def django(environ, respond):
        seen.append(environ["PATH_INFO"])
        free.wait(60)
        respond("200 OK", [])
        return []

    async def gone():
        free.set()
        return {"type": "http.disconnect"}

    async def note(message):
        sent.append(message.get("status"))

    front = Front(django)

    async def scene():
        slow = [asyncio.ensure_future(front._http("192.0.2.1").get("/slow/")) for _ in range(3)]
        await until(lambda: len(seen) == 3)
        scope = {"type": "http", "method": "GET", "path": "/left/", "query_string": b"", "headers": []}
        await asyncio.gather(front.gateway({**scope, "client": ("192.0.2.1", 1)}, gone, note), *slow)

    front.run(scene)
    assert (seen, sent) == (["/slow/"] * 3, [499, None])


def test_callers_who_stall_in_mid_body_hold_none_of_djangos_threads():
    bodies = []

    def django(environ, respond):
        bodies.append(environ["wsgi.input"].read())
        respond("200 OK", [])
        return []

    async def stalling():
        yield b"half"
        await asyncio.Event().wait()

    front = Front(django, body_seconds=0.05)

    async def scene():
        http = front._http("192.0.2.1")
        stalled = [http.post("/login/", content=stalling(), headers={"Content-Length": "8"}) for _ in range(8)]
        answers = await asyncio.gather(*stalled, http.post("/login/", content=b"whole"))
        assert [each.status_code for each in answers] == [408] * 8 + [200]

    front.run(scene)
    assert bodies == [b"whole"]


@pytest.mark.parametrize("header", ["Authorization", "X-Consul-Token", "Cookie"])
def test_a_runaway_script_waits_in_its_own_queue_and_is_refused_beyond_it(header):
    free = threading.Event()

    def django(environ, respond):
        if environ["PATH_INFO"] == "/api/v1/slow/":
            free.wait(60)
        respond("200 OK", [])
        return []

    front = Front(django, django_requests=(places := Places("open requests", each=8)))

    async def scene():
        http, runaway = front._http("192.0.2.1"), {header: "runaway"}
        waiting = [asyncio.ensure_future(http.get("/api/v1/slow/", headers=runaway)) for _ in range(8)]
        await until(lambda: places.taken == 8)
        refused = await http.get("/api/v1/", headers=runaway)
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
        assert "the limit is 8 at a time for one caller" in refused.json()["detail"]
        assert (await http.get("/static/any.js", headers=runaway)).status_code == 429

        assert (await http.get("/", headers={header: "neighbour"})).is_success
        assert (await front._http("192.0.2.2").get("/", headers=runaway)).is_success
        assert not any(each.done() for each in waiting)
        free.set()
        assert [each.status_code for each in await asyncio.gather(*waiting)] == [200] * 8

    front.run(scene)


def test_a_fleet_that_returns_together_from_one_address_is_served_with_a_few_queries():
    agents = make_agents(100)
    with writing():
        touch(*(agent.topic for agent in agents))
    front = Front()

    async def scene():
        first_poll = wire.Poll(config_orders=-1, tokens={proof_of(""): -1})
        calls = [front.send(agent, *call) for agent in agents for call in (["heartbeat"], ["poll", first_poll])]
        assert {each.status_code for each in await asyncio.gather(*calls)} == {200}

    with CaptureQueriesContext(connections["default"]) as queries:
        front.run(scene)
    assert len(queries) < 50


@pytest.mark.parametrize(
    "rules",
    [
        'service_prefix "" { policy = "read" }\nnode_prefix "" { policy = "read" }',
        'service "web" { policy = "read" }\nnode_prefix "" { policy = "read" }',
        'service "db" { policy = "read" }\nnode_prefix "" { policy = "read" }',
        'service_prefix "" { policy = "read" }\nnode_prefix "" { policy = "read" }\nnode "host-1" { policy = "deny" }',
        'service_prefix "" { policy = "read" }',
    ],
)
def test_an_agent_is_sent_only_what_its_tokens_may_read(rules):
    agents, writer, reader = make_agents(2), make_token(writing_to("web", "db")), make_token(rules)
    for agent in agents:
        report_in_full(agent, service_report("web", writer, "passing"), service_report("db", writer))
    topics = ("catalog/service/web", "catalog/services", "catalog/checks", "catalog/node/host-1")
    expected = {topic: load_slice(topic).visible_to([Rights(reader.rules())]) for topic in topics}
    front = Front()

    async def scene():
        poll = wire.Poll(tokens={proof_of(reader.secret): -1}, topics=dict.fromkeys(topics, ""))
        reply = msgspec.json.decode((await front.send(agents[0], "poll", poll)).content, type=wire.PollReply)
        assert {topic: update.slice for topic, update in reply.topics.items()} == expected

    front.run(scene)
