"""The agent's copy of keys, before a server that the test plays."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.services import key_copy
from trimtab_agent.shared import wire
from trimtab_agent.shared.kv import Entry
from trimtab_agent.shared.kv_requests import key_read_at


class Copy:
    def __init__(self):
        self.link = Mock(down=asyncio.Event(), doubted_since=None)
        self.poller = Mock(current=True, refresh=AsyncMock())
        self.relay = Mock(ask=AsyncMock(return_value=(200, {}, b"")))
        self.keys = key_copy.KeyCopy(self.link, self.poller, self.relay)

    def read(self, key, value=b"v", index=2):
        entries = [Entry(key, value, modify_index=index)]
        self.link.decode.return_value = wire.KeyNews(wire.KeyVersion(index, "all"), index, entries, is_whole=True)
        return asyncio.run(asyncio.wait_for(self.keys.read("token", key_read_at(key, "")), 30))


def test_a_key_that_grows_pushes_out_what_was_read_longest_ago(monkeypatch):
    monkeypatch.setattr(key_copy, "MOST_BYTES", 100_000)
    copy = Copy()
    for key in ("old", "recent", "growing"):
        copy.read(key)

    copy.read("growing", bytes(40_000), index=3)

    copy.relay.ask.side_effect = Unreachable("away")
    assert [copy.read(key)[0].index for key in ("recent", "growing")] == [2, 3]
    with pytest.raises(Unreachable):
        copy.read("old")


def test_a_copy_that_a_lock_empties_during_a_read_is_not_answered_from():
    copy, scope = Copy(), key_read_at("a", "").scope
    copy.read("a")

    def others_are_answered():
        copy.keys.note_lock("token", scope)
        copy.keys.note_answer("token", scope, 3)

    copy.poller.refresh.side_effect = others_are_answered

    assert copy.read("a") is None
