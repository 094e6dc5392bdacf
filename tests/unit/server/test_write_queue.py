import asyncio
import threading
from unittest.mock import Mock

import pytest
from django.db import OperationalError

from apps.core import write_queue
from apps.core.changes import touch
from apps.core.limits import Busy
from apps.core.models import Cursor
from apps.core.write_queue import GroupWriter

pytestmark = pytest.mark.usefixtures("database_thread")


def store(names):
    Cursor.objects.bulk_create(Cursor(job=name) for name in names if name != "refused")
    if "bad" in names:
        raise ValueError(names)
    return [KeyError(name) if name == "refused" else touch(name) for name in names]


def outcomes(*items, write_all=store, **options):
    async def all_at_once():
        writer = GroupWriter(write_all, **options)
        return await asyncio.gather(*(writer(item, 60) for item in items), return_exceptions=True)

    return asyncio.run(all_at_once())


def stored():
    return sorted(Cursor.objects.values_list("job", flat=True))


def test_writes_that_wait_together_share_an_index(database_thread, monkeypatch):
    monkeypatch.setattr(write_queue, "MOST_TOGETHER", 3)
    indexes = outcomes(*"abcd")

    assert ([index - indexes[0] for index in indexes], stored()) == ([0, 0, 0, 1], list("abcd"))


def test_a_heavy_write_closes_its_group():
    indexes = outcomes("a", "b" * write_queue.MOST_TOGETHER, "c", weight=len)

    assert [index - indexes[0] for index in indexes] == [0, 0, 1]


def test_a_refusal_is_raised_for_its_own_caller_and_keeps_the_group_together():
    first, refused, last = outcomes("a", "refused", "c")

    assert (type(refused), last - first, stored()) == (KeyError, 0, ["a", "c"])


def test_one_that_fails_leaves_nothing_and_costs_the_others_nothing():
    first, bad, last = outcomes("a", "bad", "c")

    assert (type(bad), last - first, stored()) == (ValueError, 1, ["a", "c"])


def test_a_lost_database_fails_the_group_without_a_try_for_each():
    lost = Mock(side_effect=OperationalError)

    assert [type(each) for each in outcomes(*"abc", write_all=lost)] == [OperationalError] * 3
    assert (lost.call_count, stored()) == (1, [])


def test_a_write_that_is_refused_as_busy_is_never_done(database_thread, monkeypatch):
    monkeypatch.setattr(write_queue, "MOST_WAITING", 1)
    free = threading.Event()
    database_thread.submit(free.wait, 60)

    async def scene():
        queue = GroupWriter(store)
        refused = [queue("impatient", 0.01), queue("one too many", 60)]
        assert [type(each) for each in await asyncio.gather(*refused, return_exceptions=True)] == [Busy, Busy]
        free.set()
        await queue("later", 60)

    asyncio.run(scene())
    assert stored() == ["later"]
