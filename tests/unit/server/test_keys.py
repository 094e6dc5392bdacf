"""The key-value store's writes, and the views that follow them. Consul judges the verbs, in tests/system."""

import asyncio
import random
from collections import Counter
from unittest.mock import AsyncMock, Mock

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.agents.consul_sections import Serving
from apps.core import changes, resealing
from apps.core.actor import Actor
from apps.core.connections import set_up
from apps.core.live import ChangeFeed
from apps.core.models import AuditEntry
from apps.kv import auditing, live, reaping, store
from apps.kv.key_reads import KeyReads, news_of
from apps.kv.live import LiveKeys, topic_of
from apps.kv.models import Key
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rights, parse_policy
from trimtab_agent.shared.kv import MAX_KEY_BYTES, MAX_NUMBER, Operation, Reach, Scope, Verb
from trimtab_agent.shared.kv_views import View

PROGRAM, PERSON = Actor("token", "token patroni", key="1"), Actor("user", "admin", key="1")
EVERY_KEY = Rights(parse_policy('key_prefix "" { policy = "read" }'))


@pytest.fixture(autouse=True)
def _fresh_hour():
    auditing._changes_by_token.cache_clear()


def put(key, value=b"v", actor=PROGRAM, **more):
    return store.write(actor, Operation(Verb.SET, key, value, **more)).results[0].modify_index


def delete(key, verb=Verb.DELETE):
    store.write(PROGRAM, Operation(verb, key))


def together(*operations):
    return store.write_all([store.Transaction(PROGRAM, [each]) for each in operations])


def stored(prefix=""):
    return {row.name: row.value for row in Key.objects.existing().under(prefix)}


def audited():
    return list(AuditEntry.objects.filter(action__startswith="key.").order_by("id").values_list("action", "target"))


def test_a_commit_waits_for_the_disk_whatever_the_databases_default():
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SET synchronous_commit = off")
            set_up(connection)
            assert cursor.execute("SHOW synchronous_commit").fetchone() == ("on",)
        else:
            assert cursor.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL


def test_a_group_takes_as_many_statements_as_one_write():
    put("first")
    counts = []
    for size in (1, 40):
        with CaptureQueriesContext(connection) as queries:
            together(*(Operation(Verb.SET, f"{size}/{number}", b"v") for number in range(size)))
        counts.append(len(queries))

    assert (counts[0], len(stored("40/"))) == (counts[1], 40)


def test_of_those_who_compare_and_set_in_one_group_one_wins():
    index = put("a")

    outcomes = together(*(Operation(Verb.CAS, "a", value, index=index) for value in (b"1", b"2", b"3")))

    assert ([not each.errors for each in outcomes], stored()) == ([True, False, False], {"a": b"1"})


def test_an_index_that_a_write_was_told_is_stale_after_the_next_of_its_group():
    first, _ = together(Operation(Verb.SET, "a", b"1"), Operation(Verb.SET, "a", b"2"))

    assert store.write(PROGRAM, Operation(Verb.CAS, "a", b"3", index=first.results[0].modify_index)).errors


def test_a_failed_transaction_leaves_nothing_for_the_rest_of_its_group():
    put("tree/old")
    failing = [Operation(Verb.DELETE_TREE, "tree/"), Operation(Verb.SET, "new"), Operation(Verb.GET, "tree/old")]
    after = [Operation(Verb.CHECK_NOT_EXISTS, "new"), Operation(Verb.GET, "tree/old")]

    outcomes = store.write_all([store.Transaction(PROGRAM, each) for each in (failing, after)])

    assert ([len(each.errors) for each in outcomes], stored()) == ([1, 0], {"tree/old": b"v"})


def test_a_tree_is_deleted_in_its_turn_within_a_group():
    together(
        Operation(Verb.SET, "a/before", b"v"),
        Operation(Verb.DELETE_TREE, "a/"),
        Operation(Verb.CAS, "a/before", b"again", index=0),
        Operation(Verb.SET, "b/gone", b"v"),
        Operation(Verb.DELETE_TREE, "b"),
    )

    assert stored() == {"a/before": b"again"}


def test_a_transaction_gets_trees_up_to_a_limit_and_loads_none_that_is_hidden(monkeypatch):
    monkeypatch.setattr(store, "MOST_TREE_BYTES", 5 * store.BYTES_A_KEY)
    put("a/1"), put("a/2"), put("a/gone"), delete("a/gone"), put("large", bytes(5 * store.BYTES_A_KEY))
    tree, large = Operation(Verb.GET_TREE, "a/"), Operation(Verb.GET_TREE, "large")

    for run in (store.read, lambda transaction: store.write_all([transaction])[0]):
        assert [each.key for each in run(store.Transaction(PROGRAM, [tree] * 2)).results] == ["a/1", "a/2"] * 2
        assert [number for number, _ in run(store.Transaction(PROGRAM, [tree] * 4)).errors] == [2, 3]
        assert "read it with ?recurse" in str(run(store.Transaction(PROGRAM, [large])).errors[0][1])
        hidden = run(store.Transaction(PROGRAM, [large, tree], hidden_trees={"large"}))
        assert [each.key for each in hidden.results] == ["a/1", "a/2"]


def test_a_tree_shows_the_earlier_writes_of_its_group():
    _, got = together(Operation(Verb.SET, "a/1", b"v"), Operation(Verb.GET_TREE, "a/"))

    assert [each.key for each in got.results] == ["a/1"]


def test_a_prefix_is_a_range_of_bytes():
    names = ["A/x", "a", "a%", "a/x", "a0", "a_", "a\ud7ff", "a\ud7ffz", "a\ue000", "a\U0010ffff", "a\U0010ffffz", "b"]
    together(*(Operation(Verb.SET, name) for name in reversed(names)))

    for prefix in ("", *names):
        assert list(stored(prefix)) == [name for name in names if name.startswith(prefix)]


def test_the_longest_key_and_the_largest_flags_are_stored_whole():
    key = random.Random(1).randbytes(MAX_KEY_BYTES // 2).hex()

    put(key, flags=MAX_NUMBER)

    assert Key.objects.get(name=key).entry.flags == MAX_NUMBER


def test_a_value_is_encrypted_follows_a_change_of_key_and_goes_with_its_key(settings):
    def column():
        with connection.cursor() as cursor:
            return bytes(cursor.execute("SELECT value FROM kv_key").fetchone()[0])

    put("db/password", b"hunter2")
    assert b"hunter2" not in column()

    resealing.reseal("another")
    settings.SECRET_KEY = "another"
    assert stored() == {"db/password": b"hunter2"}
    assert "hunter2" not in str(list(AuditEntry.objects.values()))

    delete("db/", Verb.DELETE_TREE)
    assert column() == b""


def test_a_token_is_audited_once_a_day_for_a_key_and_a_person_each_time(clock):
    for number in range(3):
        put("status", b"%d" % number)
        put("lock", b"%d" % number, flags=0x2DDCCBC058A50C18)
    clock.advance(86400)
    put("status", b"tomorrow")
    put("status", b"mine", PERSON)
    put("status", b"mine again", PERSON)
    delete("status")
    delete("", Verb.DELETE_TREE)

    updates = [("key.update", "status")] * 3
    assert audited() == [("key.create", "status"), *updates, ("key.delete", "status"), ("key.delete-tree", "every key")]


def test_a_locks_flags_do_not_hide_the_change_of_a_setting():
    put("db/host", actor=PERSON)

    put("db/host", b"elsewhere", flags=0x2DDCCBC058A50C18)

    assert audited() == [("key.create", "db/host"), ("key.update", "db/host")]


def test_a_token_that_changes_ever_new_keys_is_cut_short_and_the_log_says_so(clock):
    together(*(Operation(Verb.SET, f"queue/{number}") for number in range(auditing.MOST_AN_HOUR + 20)))
    clock.advance(3600)
    put("later")

    assert Counter(action for action, _ in audited()) == {"key.create": auditing.MOST_AN_HOUR + 1, "key.unlisted": 1}


def test_old_tombstones_are_removed(clock):
    for key in ("old", "back", "new"):
        put(key)
    delete("old"), delete("back")
    clock.advance(reaping.KEPT.total_seconds() + 1)
    put("back"), delete("new")

    reaping.reap_tombstones()

    assert list(Key.objects.values_list("name", "deleted")) == [("back", False), ("new", True)]


class Process:
    """A web process's views."""

    def __init__(self, loop):
        self.feed, self.run = ChangeFeed(), loop.run_until_complete
        self.keys = LiveKeys(self.feed)
        tokens = Mock(use=AsyncMock(return_value=EVERY_KEY))
        self._reads = KeyReads(Serving(self.feed, Mock(), tokens, Mock(), Mock()))

    def view(self, scope):
        self.run(self.feed.catch_up())
        return self.run(self.keys.views([scope]))[0]

    def fetch(self, scope, version):
        return self.run(self._reads.news(wire.KeyWatch("", scope, version)))


@pytest.fixture
def start_process(database_thread):
    loop = asyncio.new_event_loop()
    yield lambda: Process(loop)
    loop.close()


def test_a_write_moves_only_the_views_that_cover_it(start_process):
    put("a/1"), put("ab")
    process = start_process()
    scopes = [Scope(reach, name) for reach in Reach for name in ("a", "a/", "a/1", "a/10", "b")]
    before = {scope: process.view(scope).index for scope in scopes}
    since = process.feed.index

    delete("a/1")

    moved = {scope for scope in scopes if process.view(scope).index > before[scope]}
    trees = {Scope(reach, name) for reach in (Reach.TREE, Reach.NAMES) for name in ("a", "a/", "a/1")}
    assert moved == {Scope(Reach.KEY, "a/1"), *trees}
    assert {scope for scope in scopes if process.feed.has_moved([topic_of(scope)], since)} == moved


def test_processes_that_loaded_a_tree_before_and_after_a_reaping_do_not_take_turns_to_send_it(start_process, clock):
    put("a/1"), put("b"), delete("b")
    early, late, scope = start_process(), start_process(), Scope(Reach.TREE, "a/")
    first = early.fetch(scope, wire.NO_KEYS).version
    clock.advance(3600)
    reaping.reap_tombstones()
    second = late.fetch(scope, first).version
    assert second.index > first.index

    unchanged = early.fetch(scope, second)
    put("a/2")
    changed = early.fetch(scope, second)

    assert (unchanged.version, unchanged.entries, unchanged.is_whole) == (second, [], False)
    assert ([each.key for each in changed.entries], changed.is_whole) == (["a/2"], False)


def test_a_tree_that_is_slow_to_load_holds_up_no_other_read_and_misses_no_write(start_process, monkeypatch):
    put("a/1"), put("a/2"), put("lock")
    process, read_database = start_process(), live.read_database
    is_read, may_end = asyncio.Event(), asyncio.Event()

    async def slow_at_first(work):
        result = await read_database(work)
        if not is_read.is_set():
            is_read.set()
            await may_end.wait()
        return result

    async def begin():
        loading = asyncio.create_task(process.keys.views([Scope(Reach.TREE, "a/")]))
        await is_read.wait()
        return [loading]

    monkeypatch.setattr(live, "read_database", slow_at_first)
    (loading,) = process.run(begin())
    delete("a/1"), put("a/3")
    index = put("lock", b"mine")
    process.run(process.feed.catch_up())

    (lock,) = process.run(asyncio.wait_for(process.keys.views([Scope(Reach.KEY, "lock")]), 30))
    may_end.set()
    (tree,) = process.run(loading)

    assert (lock.index, [each.key for each in tree.existing(EVERY_KEY)]) == (index, ["a/2", "a/3"])


def test_an_agent_is_sent_only_the_keys_that_changed_and_that_its_token_may_read(start_process):
    rights = Rights(parse_policy('key_prefix "a/" { policy = "read" }\nkey "a/hidden" { policy = "deny" }'))
    together(*(Operation(Verb.SET, f"a/{name}", b"v") for name in (*range(50), "hidden")))
    process, scope = start_process(), Scope(Reach.TREE, "a/")
    first = news_of(process.view(scope), rights, wire.NO_KEYS, 0)

    put("a/7", b"new"), put("a/hidden", b"new"), delete("a/8")

    news = news_of(process.view(scope), rights, first.version, 0)
    assert (len(first.entries), news.is_whole) == (50, False)
    assert {each.key: each.deleted for each in news.entries} == {"a/7": False, "a/8": True}
    assert len(news_of(process.view(scope), EVERY_KEY, news.version, 0).entries) == 50  # other rights, so all again


@pytest.mark.parametrize("most_bytes", [live.MOST_BYTES, 0])
def test_copies_stay_true_through_reaping_restores_and_processes_that_lag(
    start_process, clock, monkeypatch, most_bytes
):
    monkeypatch.setattr(live, "MOST_BYTES", most_bytes)
    monkeypatch.setattr(live, "IN_USE_SECONDS", 0)
    dice, names = random.Random(3), ["a/1", "a/2", "a/b/1", "b"]
    scopes = [Scope(Reach.TREE, ""), Scope(Reach.TREE, "a/"), Scope(Reach.KEY, "a/1")]
    processes = [start_process(), start_process()]
    copies = {scope: (wire.NO_KEYS, View(scope)) for scope in scopes}
    for step in range(250):
        move, scope = dice.random(), dice.choice(scopes)
        if move < 0.25:
            put(dice.choice(names), b"%d" % step)
        elif move < 0.45:
            delete(dice.choice(names)) if move < 0.4 else delete("a/", Verb.DELETE_TREE)
        elif move < 0.55:
            clock.advance(3600)
            reaping.reap_tombstones()
        elif move < 0.57:
            with changes.writing():
                Key.objects.filter(name=dice.choice(names)).delete()
                changes.raise_index(changes.current_index() + 1000)
        elif move < 0.6:
            processes[0] = start_process()
        else:
            version, copy = copies[scope]
            news = dice.choice(processes).fetch(scope, version)
            if news.version != version:
                copy = View(scope) if news.is_whole else copy
                copy.apply(news.entries)
            copies[scope] = news.version, copy
            assert {each.key: each.value for each in copy.existing(EVERY_KEY)} == stored(scope.name), step
