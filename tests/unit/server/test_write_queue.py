import asyncio
import threading
from functools import partial
from unittest.mock import Mock

import pytest
from django.db import OperationalError

from apps.core import write_queue
from apps.core.changes import touch, writing
from apps.core.limits import Busy
from apps.core.models import Cursor
from apps.core.write_queue import WriteQueue

pytestmark = pytest.mark.usefixtures("database_thread")


@writing()
def store(name):
    Cursor.objects.create(job=name)
    if name == "bad":
        raise ValueError(name)
    return touch(name)


def outcomes(*changes, patience=60):
    async def all_at_once():
        queue = WriteQueue()
        return await asyncio.gather(*(queue(change, patience) for change in changes), return_exceptions=True)

    return asyncio.run(all_at_once())


def stored():
    return sorted(Cursor.objects.values_list("job", flat=True))


def test_writes_that_wait_together_share_an_index(database_thread, monkeypatch):
    monkeypatch.setattr(write_queue, "MOST_TOGETHER", 3)
    indexes = outcomes(*(partial(store, name) for name in "abcd"))

    assert ([index - indexes[0] for index in indexes], stored()) == ([0, 0, 0, 1], list("abcd"))


def test_one_that_fails_leaves_nothing_and_costs_the_others_nothing():
    first, bad, last = outcomes(*(partial(store, name) for name in ("a", "bad", "c")))

    assert (type(bad), last - first, stored()) == (ValueError, 1, ["a", "c"])


def test_a_lost_database_fails_the_group_without_a_try_for_each():
    lost = Mock(side_effect=OperationalError)

    assert [type(each) for each in outcomes(partial(store, "a"), lost, lost)] == [OperationalError] * 3
    assert (lost.call_count, stored()) == (1, [])


def test_a_write_that_is_refused_as_busy_is_never_done(database_thread, monkeypatch):
    monkeypatch.setattr(write_queue, "MOST_WAITING", 1)
    free = threading.Event()
    database_thread.submit(free.wait, 60)

    async def scene():
        queue = WriteQueue()
        refused = [queue(partial(store, "impatient"), 0.01), queue(partial(store, "one too many"), 60)]
        assert [type(each) for each in await asyncio.gather(*refused, return_exceptions=True)] == [Busy, Busy]
        free.set()
        await queue(partial(store, "later"), 60)

    asyncio.run(scene())
    assert stored() == ["later"]
