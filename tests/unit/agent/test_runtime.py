import asyncio
import time

import pytest

from trimtab_agent.runtime.errors import CannotRun, Unreachable
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.identity import Identity, start_run
from trimtab_agent.runtime.link import Link
from trimtab_agent.runtime.trust import checked_server_url
from trimtab_agent.runtime.waiting import Backoff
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
