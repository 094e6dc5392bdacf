"""Keys through real agents: watching, rights, outages and what is kept where."""

import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fleet import unique
from tests.support.waiting import until
from trimtab_agent.shared.kv import MAX_KEY_BYTES, MAX_VALUE_BYTES

STALE = "X-Trimtab-Stale"


@pytest.fixture
def tree():
    return unique("tree") + "/"


def put(caller, key, value, token=...):
    return caller.call("PUT", f"kv/{key}", token, content=value).raise_for_status().json()


def get(caller, key, token=...):
    return caller.call("GET", f"kv/{key}", token)


def index_of(answer):
    return int(answer.headers["X-Consul-Index"])


def values(answer):
    return {each["Key"]: base64.b64decode(each["Value"]) for each in answer.json()} if answer.is_success else {}


def reading(server, prefix):
    return server.token(rules=f'key_prefix "{prefix}" {{ policy = "read" }}')


@pytest.mark.both_stacks
def test_a_watcher_wakes_for_its_own_keys_and_for_no_others(server, agent, tree):
    for caller, top in ((agent, f"{tree}agent/"), (server, f"{tree}server/")):
        key, watched = f"{top}in/a", (f"{top}in/a?", f"{top}in/?recurse&")

        def watch(path, index, wait="30s", caller=caller):
            return get(caller, f"{path}index={index}&wait={wait}")

        for change, expected in (({"content": b"1"}, {key: b"1"}), ({"content": b"2"}, {key: b"2"}), ({}, {})):
            indexes = [index_of(get(caller, path)) for path in watched]
            with ThreadPoolExecutor() as pool:
                woken = pool.map(watch, watched, indexes)
                put(server, f"{top}out", unique("other"))
                assert [index_of(watch(*each, "50ms")) for each in zip(watched, indexes, strict=True)] == indexes
                server.call("PUT" if change else "DELETE", f"kv/{key}", **change)
                answers = list(woken)
            assert [values(each) for each in answers] == [expected, expected]
            assert all(index_of(each) > before for each, before in zip(answers, indexes, strict=True))


@pytest.mark.both_stacks
def test_callers_read_their_own_writes_and_no_compare_and_set_is_lost(server, agent, tree):
    counter = f"{tree}counter"
    put(agent, counter, "0")

    def count(caller):
        own = unique(f"{tree}own")
        for step in range(8):
            put(caller, own, str(step))
            assert values(get(caller, f"{tree}?recurse"))[own] == b"%d" % step
            while True:
                seen = get(caller, f"{counter}?raw")
                if put(caller, f"{counter}?cas={index_of(seen)}", str(int(seen.text) + 1)):
                    break

    with ThreadPoolExecutor() as pool:
        list(pool.map(count, (agent, agent, agent, server)))

    assert get(agent, f"{counter}?raw&consistent").text == "32"


def test_with_the_server_away_an_agent_repeats_what_it_has_seen_but_nothing_of_a_lock(server, wire, tree):
    agent, secret = server.agent(url=wire.url).once_sure(), unique("a-value-to-keep-off-the-disk")
    reader, revoked, stranger = reading(server, tree), reading(server, tree), reading(server, "elsewhere/")
    for key in ("conf/a", "conf/b", "written"):
        put(server, tree + key, secret)
    seen = [f"{tree}conf/a?raw", f"{tree}conf/?recurse", f"{tree}conf/?keys", f"{tree}absent"]
    fresh = [get(agent, path, reader) for path in seen]
    assert [each.status_code for each in fresh if STALE not in each.headers] == [200, 200, 200, 404]
    of_locks = [f"{tree}lock", f"{tree}?recurse"]
    for path in (*of_locks, *of_locks):  # so that the poll follows them
        get(agent, path, reader)
    session = agent.call("PUT", "session/create").json()["ID"]
    assert put(agent, f"{tree}lock?acquire={session}", "mine")
    assert get(agent, seen[0], revoked).is_success
    server.delete(revoked)
    until(lambda: get(agent, seen[0], revoked).status_code == 403)
    assert (get(agent, seen[0], stranger).status_code, get(agent, seen[1], stranger).status_code) == (403, 404)
    get(agent, f"{tree}written", reader)
    put(agent, f"{tree}written", "newer")

    wire.cut()
    until(lambda: not agent.is_connected())

    copied = [get(agent, path, reader) for path in seen]
    assert [(each.content, each.headers[STALE]) for each in copied] == [(each.content, "true") for each in fresh]
    for path in (*of_locks, f"{tree}conf/b", f"{tree}written", f"{seen[0]}&consistent"):
        answer = get(agent, path, reader)
        assert (answer.status_code, answer.text.startswith("No cluster leader")) == (500, True), path
    assert {get(agent, seen[0], token).status_code for token in (revoked, stranger)} <= {403, 500}
    assert agent.call("PUT", f"kv/{tree}conf/a", content="lost").status_code == 500

    put(server, f"{tree}conf/a", "changed meanwhile")
    with ThreadPoolExecutor() as pool:
        woken = pool.submit(get, agent, f"{seen[0]}&index={index_of(fresh[0])}&wait=30s", reader)
        wire.mend()
        assert (woken.result().text, STALE in woken.result().headers) == ("changed meanwhile", False)
    agent.process.stop()
    forms = [secret.encode(), base64.b64encode(secret.encode()), reader.secret.encode()]
    files = [path for path in (*agent.data.rglob("*"), *server.data.rglob("*")) if path.is_file()]
    assert agent.data / "catalog.json" in files
    assert [path for path in files if any(form in path.read_bytes() for form in forms)] == []
    assert secret not in server.logs() + str(server.rows("audit"))


def test_writes_that_share_a_message_each_have_their_own_token_and_answer(server, agent, tree):
    callers = [(..., 200), (reading(server, tree), 403), ("unknown", 403)] * 8

    with ThreadPoolExecutor(len(callers)) as pool:
        answers = pool.map(lambda at: agent.call("PUT", f"kv/{tree}{at}", callers[at][0]), range(len(callers)))

    assert [each.status_code for each in answers] == [status for _, status in callers]
    assert set(server.read(f"kv/{tree}?keys")) == {f"{tree}{at}" for at in range(0, len(callers), 3)}


def test_a_long_wait_for_a_lock_ends_with_the_whole_answer(agent, tree):
    put(agent, f"{tree}lock?flags={0x2DDCCBC058A50C18}", "free")
    first = get(agent, f"{tree}?recurse")

    again = get(agent, f"{tree}?recurse&index={index_of(first)}&wait=2100ms")  # the agent asks twice

    assert (again.status_code, again.content, again.headers["X-Trimtab-Lock"]) == (200, first.content, "true")


def test_a_watcher_loses_a_key_with_its_right(server, agent, tree):
    put(server, f"{tree}a", "1")
    for caller in (agent, server):
        token = reading(server, tree)
        first = get(caller, f"{tree}a", token)
        with ThreadPoolExecutor() as pool:
            woken = pool.submit(get, caller, f"{tree}a?index={index_of(first)}&wait=30s", token)
            get(caller, f"{tree}a?index={index_of(first)}&wait=50ms", token)
            server.delete(token)
            assert woken.result().status_code == 403


def test_a_narrowed_policy_takes_keys_out_of_a_copy_that_is_followed(server, agent, tree):
    put(server, f"{tree}open", "1"), put(server, f"{tree}secret", "2")
    rules, name = f'key_prefix "{tree}" {{ policy = "read" }}', unique("narrowed")
    policy = server.call("PUT", "acl/policy", json={"Name": name, "Rules": rules}).json()["ID"]
    token = server.call("PUT", "acl/token", json={"Policies": [{"ID": policy}]}).json()["SecretID"]
    for _ in range(3):
        assert get(agent, f"{tree}secret?raw", token).text == "2"
        assert len(values(get(agent, f"{tree}?recurse", token))) == 2

    rules += f'\nkey "{tree}secret" {{ policy = "deny" }}'
    server.call("PUT", f"acl/policy/{policy}", json={"Name": name, "Rules": rules}).raise_for_status()

    until(lambda: get(agent, f"{tree}secret", token).status_code == 403)
    assert values(get(agent, f"{tree}?recurse", token)) == {f"{tree}open": b"1"}
    got = agent.call("PUT", "txn", token, json=[{"KV": {"Verb": "get-tree", "Key": key}} for key in (tree, "other")])
    assert [each["KV"]["Key"] for each in got.json()["Results"]] == [f"{tree}open"]


@pytest.mark.both_stacks
def test_bad_input_is_refused_with_its_cause_and_loses_nothing(server, agent, tree):
    key, most = f"{tree}a", bytes(range(256)) * (MAX_VALUE_BYTES // 256)
    put(agent, key, most)
    refusals = [
        ("PUT", f"kv/{key}", most + b"!", 413, "Value exceeds 524288"),
        ("PUT", f"kv/{key}?flags={2**64}", b"", 400, "flags must be"),
        ("PUT", f"kv/{key}?cas=-1", b"", 400, "cas must be"),
        ("PUT", f"kv/{key}?ns=other", b"", 400, '"ns" is not supported'),
        ("PUT", f"kv/{tree}{'k' * MAX_KEY_BYTES}", b"", 400, "longer than the limit"),
        ("PUT", f"kv/{tree}%FF", b"", 400, "UTF-8"),
        ("GET", f"kv/{tree}%00", b"", 400, "NUL"),
        ("PUT", f"kv/{tree}/a", b"", 400, "two in a row"),
        ("DELETE", f"kv/{tree}?recurse=false", b"", 400, "would delete the whole tree"),
        ("PUT", f"kv/{tree}b%2F..%2Fa", b"", 400, "between its slashes"),
        ("DELETE", "kv/", b"", 400, "Missing key name"),
        ("POST", f"kv/{key}", b"", 405, "not allowed"),
        ("PUT", "txn", b"[" * 100_000, 400, "Failed to parse body"),
        ("PUT", "txn", most + b"!", 413, "is too large"),
        ("PUT", "txn", b"[" + b"{}," * 128 + b"{}]", 413, "too many operations"),
        ("PUT", "txn", b'[{"Node": {"Verb": "get"}}]', 400, '"node" is not supported'),
        ("PUT", "txn", b'[{"KV": {"Verb": "set", "Key": "a", "Value": "?"}}]', 400, "base64"),
    ]
    for caller in (agent, server):
        for method, path, body, status, says in refusals:
            answer = caller.call(method, path, content=body)
            assert (answer.status_code, says in answer.text) == (status, True), (path[:80], answer.text)
        assert values(get(caller, f"/{tree}?recurse")) == {key: most}
    assert server.call("POST", "kv-writes", json=[]).status_code == 501  # these two are for agents
    assert server.call("POST", "kv-news", json={"token": server.admin_secret, "scope": ["key", key]}).status_code == 501
