"""The same calls on sessions and locks go to Consul and to Trimtab. docs/locks.md lists the differences."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.consul import Consul
from tests.support.consul_calls import NODE
from tests.support.fleet import unique
from tests.support.waiting import until
from tests.system.test_consul_differential import SEED, WRITES

KEYS = ("locks/a", "locks/b", "locks/c")
EXTERNAL = "agentless"
UNKNOWN = "00000000-0000-4000-8000-000000000000"
POLICIES = {
    "locker": f'session "{NODE}" {{ policy = "write" }}\nkey_prefix "locks/" {{ policy = "write" }}',
    "reader": 'session_prefix "" { policy = "read" }\nkey_prefix "locks/" { policy = "read" }',
    "elsewhere": 'session_prefix "far" { policy = "write" }\nkey "locks/a" { policy = "write" }',
}
CALLERS = (*["admin"] * 4, *["locker"] * 4, "reader", "elsewhere", "anonymous")
BODIES = (
    None,
    {"Name": "Consul API Lock", "TTL": "1h", "LockDelay": "15000ms"},
    {"name": "patroni", "checks": [], "lockdelay": "0.001s", "behavior": "delete", "ttl": "1500.0s"},
    {"Name": "ansible", "LockDelay": 15, "Node": None, "Checks": None, "Behavior": "release"},
    {"LockDelay": 2_000_000_000, "TTL": "0s", "Node": NODE},
    {"LockDelay": "5m", "Behavior": ""},
    {"Checks": ["serfHealth"]},
    {"Checks": ["serfHealth", "well"]},
    {"Checks": ["well"]},
    {"NodeChecks": []},
    {"NodeChecks": ["well"]},
    {"ServiceChecks": [{"ID": "service:guarded"}]},
    {"Checks": ["ill"]},
    {"Checks": ["absent"]},
    {"Node": "absent", "Checks": []},
    {"Node": EXTERNAL},
    {"Node": EXTERNAL, "Checks": []},
    {"Node": EXTERNAL, "NodeChecks": ["up"]},
    {"TTL": "9s"},
    {"TTL": "25h"},
    {"TTL": "soon"},
    {"Behavior": "keep"},
    {"LockDelay": "soon"},
)
# Clients match on the start of these.
WORDS = ("invalid session", "Invalid Session TTL", "Session id", "Missing", "Check '", "Permission denied")


class Side:
    """It numbers its sessions, so that both sides call theirs the same."""

    def __init__(self, agent):
        self.agent, self.secrets, self.ids = agent, {"admin": agent.admin_secret, "anonymous": None}, [UNKNOWN]
        for caller, rules in POLICIES.items():
            policy = self.put("acl/policy", Name=unique(caller), Rules=rules).json()
            self.secrets[caller] = self.put("acl/token", Policies=[{"ID": policy["ID"]}]).json()["SecretID"]
        for name, status in (("well", "passing"), ("ill", "critical")):
            self.put("agent/check/register", Name=name, TTL="1h", Status=status)
        self.put("agent/service/register", Name="guarded", Check={"TTL": "1h", "Status": "warning"})
        self.put("catalog/register", Node=EXTERNAL, Address="192.0.2.1", Check={"CheckID": "up", "Status": "passing"})
        until(lambda: len(agent.read(f"health/node/{NODE}?consistent")) == 4, "the checks")

    def put(self, path, **body):
        return self.agent.call("PUT", path, json=body).raise_for_status()

    def send(self, caller, method, path, body=None):
        answer = self.agent.call(method, path.format(*self.ids), self.secrets[caller], json=body)
        if path == "session/create" and answer.is_success:
            self.ids.append(answer.json()["ID"])
        if not answer.is_success:
            return answer.status_code, [words for words in WORDS if words in answer.text]
        return (
            answer.status_code,
            self._comparable(answer.json()),
            "X-Consul-Index" in answer.headers and method == "GET",
        )

    def _comparable(self, value):
        if isinstance(value, list):
            return sorted(map(self._comparable, value), key=str)
        if isinstance(value, dict):
            return {
                key: self._comparable(value[key]) for key in sorted(value) if key not in ("CreateIndex", "ModifyIndex")
            }
        return self.ids.index(value) if value in self.ids else value


class Both:
    def __init__(self, judge, trimtab):
        self.sides, self.seen = (judge, trimtab), Counter()

    def __call__(self, method, path, body=None, caller="admin"):
        theirs, ours = (side.send(caller, method, path, body) for side in self.sides)
        if (theirs, ours) != ((500, []), (400, [])):  # a mistake whose words no client looks for
            assert ours == theirs, (caller, method, path, body)
        self.seen[ours[0], str(ours[1])] += 1
        return ours

    def create(self, body, caller="admin"):
        answer = self("PUT", "session/create", body, caller)
        return f"{{{answer[1]['ID']}}}" if answer[0] == 200 else None


@pytest.fixture
def both(server, tmp_path):
    with Consul(tmp_path) as consul:
        ours = Side(server.agent(name=NODE))
        yield Both(Side(consul.agent), ours)
        ours.put("catalog/deregister", Node=EXTERNAL)  # other tests share the server


def test_sessions_and_locks_are_answered_alike(both):
    for body in BODIES:
        if session := both.create(body):
            both("GET", f"session/info/{session}")
            both("PUT", f"session/renew/{session}")
            both("PUT", f"session/destroy/{session}")
    for method, path in (("PUT", "renew/"), ("PUT", "destroy/"), ("GET", "info/"), ("GET", "node/"), ("GET", "create")):
        both(method, f"session/{path}")
    _contend(both, random.Random(SEED))
    _lose_to_a_check(both)

    assert min(both.seen[200, "True"], both.seen[200, "False"], both.seen[403, "['Permission denied']"]) > 3
    assert both.seen[500, "['invalid session']"] > 0


def _contend(both, dice):
    sessions = ["{0}"]
    for turn in range(2 * WRITES):
        caller, key, session = dice.choice(CALLERS), dice.choice(KEYS), dice.choice(sessions[-4:])
        if turn % 8 == 0:
            sessions.append(both.create({"LockDelay": "0s", "Behavior": dice.choice(("release", "delete"))}))
        write = dice.choice(
            [
                *[("PUT", f"kv/{key}?acquire={session}&flags={turn % 2}", turn % 3)] * 6,
                *[("PUT", f"kv/{key}?release={session}", turn % 3)] * 3,
                ("PUT", f"session/renew/{session}"),
                ("PUT", f"session/destroy/{session}"),
                ("DELETE", f"kv/{key}"),
            ]
        )
        both(*write, caller=caller)
        reads = (f"kv/{key}", "kv/locks/?recurse", f"session/info/{session}", f"session/node/{NODE}")
        both("GET", dice.choice(reads), caller=dice.choice(CALLERS))
    for session in sessions:
        both("PUT", f"session/destroy/{session}")


def _lose_to_a_check(both):
    """The holder's parked reads are answered, and the lock delay keeps the next one out."""
    holder, rival = both.create({"Checks": ["well"], "LockDelay": "60s"}), both.create(None)
    both("PUT", f"kv/locks/d?acquire={holder}")
    for side in both.sides:
        paths = ["kv/locks/d", f"session/info/{holder}".format(*side.ids)]
        indexes = [side.agent.call("GET", path).headers["X-Consul-Index"] for path in paths]
        with ThreadPoolExecutor() as pool:
            parked = pool.map(side.agent.read, map("{}?index={}".format, paths, indexes))
            side.put("agent/check/fail/well")
            (key,), info = parked
        assert ("Session" in key, info) == (False, [])
    assert both("PUT", f"kv/locks/d?acquire={rival}")[1] is False
