import asyncio
import itertools
import random
import time
import uuid
from collections import Counter
from types import SimpleNamespace

import aiohttp
import pytest

from tests.support.programs import free_port
from trimtab_agent.runtime import waiting
from trimtab_agent.runtime.errors import CannotRun, NobodyListens, Unreachable, is_server_down
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.identity import Identity, start_run
from trimtab_agent.runtime.link import Link
from trimtab_agent.runtime.presence import Joining, Presence
from trimtab_agent.runtime.trust import checked_server_url
from trimtab_agent.runtime.waiting import Backoff, Reconnection
from trimtab_agent.services.copy import CatalogCopy
from trimtab_agent.services.ledger import Refused
from trimtab_agent.shared import wire
from trimtab_agent.shared.catalog import Slice


def test_each_start_counts_and_the_identity_stays_private(tmp_path):
    folder = DataFolder(tmp_path)
    first, second = start_run(folder, None, can_join=True), start_run(folder, None, can_join=True)

    assert (second.agent_id, second.secret, second.run) == (first.agent_id, first.secret, 2)
    assert (tmp_path / "identity.json").stat().st_mode & 0o777 == 0o600


def test_a_write_that_fails_leaves_the_old_file_whole(tmp_path):
    folder = DataFolder(tmp_path)
    folder.write("state.json", [1])
    with pytest.raises(TypeError):
        folder.write("state.json", [object()])

    assert folder.read("state.json", list[int]) == [1]


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 1, "da', "is damaged"), ('{"format": 2, "data": 1}', "newer")]
)
def test_state_that_cannot_be_read_stops_the_agent_rather_than_be_lost(tmp_path, text, message):
    (tmp_path / "state.json").write_text(text)

    with pytest.raises(CannotRun, match=message):
        DataFolder(tmp_path).read("state.json", list[int])


def test_plain_http_is_for_loopback_unless_allowed():
    for url in ("http://127.0.0.1:8000", "http://[::1]:8000", "http://localhost", "https://trimtab.example"):
        assert checked_server_url(url + "/", pinned=False, allow_plain_http=False) == url
    assert checked_server_url("http://trimtab.example", pinned=False, allow_plain_http=True)
    with pytest.raises(CannotRun, match="--allow-plain-http"):
        checked_server_url("http://trimtab.example", pinned=False, allow_plain_http=False)
    with pytest.raises(CannotRun, match="must be a URL"):
        checked_server_url("trimtab.example:8000", pinned=False, allow_plain_http=True)


def test_backoff_grows_to_a_ceiling_with_jitter():
    backoff = Backoff()
    delays = [backoff.next() for _ in range(30)]

    assert delays[0] <= 0.25
    assert all(2.5 <= delay <= 5 for delay in delays[5:])
    assert len(set(delays)) == 30


def tries_in_an_outage(monkeypatch, fleet_seconds, is_down=False):
    """The moments of an agent's tries, from its last heartbeat."""
    tries = [0.0]
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: tries[-1]))
    reconnection = Reconnection()
    reconnection.reset(fleet_seconds)
    while tries[-1] < 400:
        tries.append(tries[-1] + reconnection.next(10, is_down))
    return tries


def longest_pause(tries):
    return max(later - earlier for earlier, later in itertools.pairwise(tries))


def test_a_small_fleet_never_takes_turns(monkeypatch):
    assert longest_pause(tries_in_an_outage(monkeypatch, 0, is_down=True)) <= 5


def test_a_large_fleet_takes_turns_after_one_period_of_refusals(monkeypatch):
    random.seed(1)
    fleet = [tries_in_an_outage(monkeypatch, 80, is_down=True) for _ in range(1000)]

    assert all(longest_pause([*(each for each in tries if each < 10), 10]) <= 5 for tries in fleet)
    assert sum(15 < each < 25 for tries in fleet for each in tries) < 150


def test_a_refused_connection_is_told_from_other_failures():
    async def failure():
        async with aiohttp.ClientSession() as http:
            link = Link(f"http://127.0.0.1:{free_port()}", Identity(uuid.uuid4(), "secret"), http)
            with pytest.raises(Unreachable) as raised:
                await link.request("GET", "/")
            return raised.value

    assert isinstance(asyncio.run(failure()), NobodyListens)


@pytest.mark.parametrize("answers", [0, 1])
def test_a_dropped_connection_points_to_tls_only_if_the_server_never_answered(answers):
    replies = [b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n"] * answers

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(replies.pop() if replies else b"")
        writer.close()

    async def failure():
        server = await asyncio.start_server(serve, "127.0.0.1")
        async with server, aiohttp.ClientSession() as http:
            link = Link(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", Identity(uuid.uuid4(), "s"), http)
            for _ in range(answers):
                await link.request("POST", "/")
            with pytest.raises(Unreachable, match="closed the connection") as raised:
                await link.request("POST", "/")
            return str(raised.value)

    assert ("https://" in asyncio.run(failure())) == (answers == 0)


@pytest.mark.parametrize(
    ("error", "direct", "behind_a_proxy"),
    [
        (NobodyListens("refused"), True, False),
        (Unreachable("bad gateway", status=502), False, True),
        (Unreachable("gateway timeout", status=504), False, False),
        (Unreachable("busy", wire.BUSY, 503), False, False),
        (Unreachable("timeout"), False, False),
    ],
)
def test_the_server_counts_as_down_when_its_port_refuses_or_its_proxy_says_so(error, direct, behind_a_proxy):
    assert (is_server_down(error, True), is_server_down(error, False)) == (direct, behind_a_proxy)


@pytest.mark.parametrize(("return_seconds", "goes_ahead"), [(0.01, True), (0, False)])
def test_only_in_a_large_fleet_is_news_sent_again_before_a_heartbeat_gets_through(return_seconds, goes_ahead):
    async def is_resent():
        link = Link("http://127.0.0.1", Identity(uuid.uuid4(), "secret"), None)
        link.return_seconds = return_seconds
        waiting = asyncio.create_task(link.wait_to_resend(asyncio.Event(), 0, Unreachable("away")))
        await asyncio.wait([waiting], timeout=60 if goes_ahead else 0.05)
        was_done = waiting.done()
        link.mark_up()
        await waiting
        return was_done

    assert asyncio.run(is_resent()) == goes_ahead


def test_a_large_fleet_tries_quickly_until_it_would_be_silent_and_then_spreads_out(monkeypatch):
    random.seed(1)
    fleet = [tries_in_an_outage(monkeypatch, 80) for _ in range(1000)]

    assert all(longest_pause([*(each for each in tries if each < 30), 30]) <= 5 for tries in fleet)
    returns = [next(each for each in tries if each > 200) - 200 for tries in fleet]
    per_ten_seconds = Counter(each // 10 for each in returns)
    assert sorted(per_ten_seconds) == list(range(8))
    assert max(per_ten_seconds.values()) < 160


@pytest.mark.parametrize(("code", "takes_turns"), [("", True), (wire.BUSY, True), (wire.NO_SESSION, False)])
def test_a_large_fleet_gives_the_server_longer_and_a_refusal_ends_the_turns(tmp_path, monkeypatch, code, takes_turns):
    limits, waits, moment = [], [], SimpleNamespace(now=0)
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: moment.now))

    class AnswersOnce(Link):
        async def exchange(self, name, message, reply, timeout=0):
            limits.append(timeout)
            if len(limits) > 1:
                moment.now += 60
                raise Unreachable("No.", code)
            return wire.HeartbeatReply(10, return_seconds=77)

    class Restless(Presence):
        async def _rest(self, seconds):
            waits.append(seconds)
            if len(waits) == 3:
                raise CannotRun

        _wait_to_retry = _rest

    (tmp_path / "lock").touch()
    link = AnswersOnce("http://127.0.0.1", Identity(host="web-1"), None)
    link.welcome = wire.Welcome("web-1", "default", 10)
    with pytest.raises(CannotRun):
        asyncio.run(Restless(link, DataFolder(tmp_path), Joining("web-1", "", ""), {}).run())

    assert limits[:2] == [5, 15]
    assert (waits[-1] == 77) == takes_turns


class ServerAway:
    current = False

    async def refresh(self):
        raise Unreachable("away")


@pytest.mark.parametrize(
    ("hours", "token", "error"), [(71, "lasting", None), (73, "lasting", Unreachable), (2, "brief", Refused)]
)
def test_the_copy_serves_unexpired_tokens_for_72_hours(tmp_path, monkeypatch, hours, token, error):
    now = time.time()
    copy = CatalogCopy(DataFolder(tmp_path), ServerAway())
    tokens = {"lasting": wire.TokenRights(), "brief": wire.TokenRights(expires_at=now + 3600)}
    updates = {proof: wire.TokenUpdate(1, rights) for proof, rights in tokens.items()}
    copy.receive(wire.PollReply(5, tokens=updates, topics={"topic": wire.TopicUpdate("v", 5, Slice())}))
    monkeypatch.setattr(time, "time", lambda: now + hours * 3600)
    since_boot = time.clock_gettime(time.CLOCK_BOOTTIME)
    monkeypatch.setattr(time, "clock_gettime", lambda _: since_boot + hours * 3600)

    read = copy.read(token, "topic", since=0, fresh=False)

    if error:
        with pytest.raises(error):
            asyncio.run(read)
    else:
        assert asyncio.run(read)[1].index == 5


def test_a_full_copy_still_answers_a_new_token_after_one_poll(tmp_path):
    class Server:
        current, polls = True, 0

        async def refresh(self):
            self.polls += 1
            new = [proof for proof, version in copy.following()["tokens"].items() if version < 0]
            copy.receive(
                wire.PollReply(1, tokens=dict.fromkeys(new, wire.TokenUpdate(1, wire.TokenRights(refusal="no"))))
            )
            copy.following()  # the next poll starts before the caller resumes

    server = Server()
    copy = CatalogCopy(DataFolder(tmp_path), server)
    copy.receive(wire.PollReply(1, tokens={str(n): wire.TokenUpdate(1, wire.TokenRights()) for n in range(512)}))

    with pytest.raises(Refused):
        asyncio.run(copy.rights("unknown"))
    assert server.polls == 1
    assert "unknown" not in copy.following()["tokens"]


@pytest.mark.parametrize(("code", "stays_up"), [(wire.BUSY, True), (wire.OVER_LIMIT, True), ("old-message", False)])
def test_being_told_not_now_leaves_the_link_up(code, stays_up):
    class Refusing(Link):
        async def request(self, *arguments):
            return 503, {}, b'{"code": "%s", "message": "No."}' % code.encode()

    link = Refusing("http://127.0.0.1", Identity(), None)
    link.welcome = wire.Welcome("web-1", "default", 10)
    link.mark_up()
    with pytest.raises(Unreachable, match="No"):
        asyncio.run(link.send("sync", wire.Sync(1), wire.SyncReply))

    assert link.up.is_set() == stays_up


@pytest.mark.parametrize("step", [-100 * 3600, 100 * 3600])
def test_the_copys_age_ignores_a_step_of_the_wall_clock(tmp_path, monkeypatch, step):
    copy = CatalogCopy(DataFolder(tmp_path), ServerAway())
    copy.receive(wire.PollReply(5, topics={"topic": wire.TopicUpdate("v", 5, Slice())}))
    copy.held_slice("topic")
    stepped = time.time() + step
    monkeypatch.setattr(time, "time", lambda: stepped)

    assert 0 <= copy.age() < 3600
    assert "topic" in copy.following()["topics"]
