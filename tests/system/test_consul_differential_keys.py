"""The same seeded calls on keys go to Consul and to Trimtab. docs/keys.md lists the differences."""

import base64
import random
from collections import Counter
from urllib.parse import quote

from tests.support.consul import Consul
from tests.support.fleet import unique
from tests.system.test_consul_differential import SEED, WRITES

TOP = "differential/"
KEYS = ("app/", "app/a", "app/B", "app/db/password", "app/db/user", "app-2", "App/a", "odd/é ü:%41+?#", "odd/x::y")
PREFIXES = ("", "app", "app/", "app/d", "app/db/", "odd/", "absent/")
VALUES = (b"", b"one", b"two", b"\x00\xff<script>")
FLAGS = (0, 0, 0, 42, 2**64 - 1)
POLICIES = {
    "app": f'key_prefix "{TOP}app/" {{ policy = "write" }}\nkey "{TOP}app/db/password" {{ policy = "deny" }}',
    "reader": f'key_prefix "" {{ policy = "read" }}\nkey_prefix "{TOP}odd/" {{ policy = "write" }}',
    "lister": f'key_prefix "{TOP}app/db/" {{ policy = "list" }}\nkey "{TOP}app/a" {{ policy = "write" }}',
}
CALLERS = (*["admin"] * 6, *POLICIES, "anonymous", "unknown")
WRITING_VERBS = ("set", "set", "set", "cas", "delete", "delete-cas", "delete-tree")
READING_VERBS = ("get", "get-tree", "check-index", "check-session", "check-not-exists")
HEADERS = ("X-Consul-KnownLeader", "X-Consul-LastContact")


class Side:
    def __init__(self, agent):
        self.agent, self.secrets = agent, {"admin": agent.admin_secret, "anonymous": None, "unknown": "0" * 36}
        for caller, rules in POLICIES.items():
            policy = agent.call("PUT", "acl/policy", json={"Name": unique(caller), "Rules": rules}).json()
            token = agent.call("PUT", "acl/token", json={"Policies": [{"ID": policy["ID"]}]}).json()
            self.secrets[caller] = token["SecretID"]
        self.entries, self.tree_indexes, self._ranks = {}, {}, {0: 0}

    def send(self, caller, method, key, query, body):
        """The sides' indexes differ, so a call says only whether it names the key's present one."""
        if key is None:
            operations = [{"KV": each | {"Index": self._index(each["Key"], each["Index"])}} for each in body]
            return self.agent.call(method, "txn", self.secrets[caller], json=operations)
        query = query | ({"cas": self._index(key, query["cas"])} if "cas" in query else {})
        return self.agent.call(method, f"kv/{quote(key)}", self.secrets[caller], params=query, content=body)

    def look(self):
        """All that is stored, and which prefixes' indexes have moved."""
        answers = {prefix: self.agent.call("GET", f"kv/{TOP}{prefix}?recurse") for prefix in ("", "app/db/", "odd/")}
        self.entries = {each["Key"]: each for each in (answers[""].json() if answers[""].is_success else ())}
        before = self.tree_indexes
        self.tree_indexes = {key: each.headers["X-Consul-Index"] for key, each in answers.items() if each.is_success}
        moved = {key: index != before[key] for key, index in self.tree_indexes.items() if key in before}
        return self.ranked(list(self.entries.values())), moved

    def ranked(self, value):
        """With each index replaced by the number of others that were seen before it."""
        if isinstance(value, list):
            return [self.ranked(item) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            key: self._ranks.setdefault(item, len(self._ranks))
            if key in ("CreateIndex", "ModifyIndex")
            else self.ranked(item)
            for key, item in sorted(value.items())
        }

    def outcome(self, method, key, query, reply):
        if reply.status_code in (400, 403):
            return reply.status_code, reply.text.split(":")[0].split(" cannot")[0].strip()
        if key is None:
            errors = [(each["OpIndex"], each["What"][:17]) for each in reply.json()["Errors"] or ()]
            # For a `set` that changes nothing, 1.7.3 gives an index that the key does not have.
            results = [each["KV"] | {"ModifyIndex": 0} for each in reply.json()["Results"] or ()]
            return reply.status_code, self.ranked(results), errors
        if method != "GET":
            return reply.status_code, reply.json(), reply.headers["Content-Type"]
        index, headers = int(reply.headers["X-Consul-Index"]), [reply.headers[name] for name in HEADERS]
        is_of_one_key = reply.is_success and not query.keys() & {"recurse", "keys"}
        assert index == self.entries[key]["ModifyIndex"] if is_of_one_key else index > 0
        if not reply.is_success or (is_of_one_key and "raw" in query):  # 1.7.3 guesses a raw value's type
            return reply.status_code, reply.content, headers
        return reply.status_code, self.ranked(reply.json()), headers, reply.headers["Content-Type"]

    def _index(self, key, which):
        present = self.entries.get(key, {}).get("ModifyIndex", 1)
        return {"present": present, "other": present + 10**12, "none": 0}[which]


class Calls(random.Random):
    def write(self):
        caller, key, value = self.choice(CALLERS), TOP + self.choice(KEYS), self.choice(VALUES)
        choices = [
            (8, caller, "PUT", key, {"flags": self.choice(FLAGS)}, value),
            (4, caller, "PUT", key, {"cas": self._which()}, value),
            (1, caller, "DELETE", key, {}, None),
            (2, caller, "DELETE", key, {"cas": self._which()}, None),
            (1, caller, "DELETE", TOP + self.choice(PREFIXES[1:]), {"recurse": ""}, None),
            (0.3, "admin", "DELETE", key, {"recurse": "", "cas": "none"}, None),
            (0.3, "admin", "PUT", "", {}, value),
            (6, "admin", "PUT", None, {}, self._operations(WRITING_VERBS + READING_VERBS)),
            (2, caller, "PUT", None, {}, self._operations(WRITING_VERBS) if caller != "unknown" else []),
        ]
        return self.choices(choices, [weight for weight, *_ in choices])[0][1:]

    def read(self):
        of_key = self.choice(({}, {}, {"raw": ""}, {"consistent": ""}, {"stale": ""}))
        listing = {"keys": "True", self.choice(("separator", "seperator")): self.choice(("/", "/", "::", "a", ""))}
        of_tree = self.choice(({"recurse": ""}, {"recurse": "1", "raw": ""}, {"keys": ""}, listing, listing))
        key, query = self.choice(((self.choice(KEYS), of_key), (self.choice(PREFIXES), of_tree)))
        return self.choice(CALLERS), "GET", TOP + key, query, None

    def _which(self):
        return self.choice(("present", "present", "none", "other"))

    def _operations(self, verbs):
        return [
            {
                "Verb": verb,
                "Key": TOP + self.choice(PREFIXES[1:] if verb.endswith("tree") else KEYS),
                "Value": base64.b64encode(self.choice(VALUES)).decode(),
                "Flags": self.choice(FLAGS),
                "Index": self._which(),
                "Session": "",
            }
            for verb in self.choices(verbs, k=self.randint(1, 3))
        ]


def test_consul_and_trimtab_keep_keys_alike(server, tmp_path):
    calls, seen = Calls(SEED), Counter()
    with Consul(tmp_path, agent=False) as consul:
        judge, trimtab = Side(consul.server), Side(server.agent().once_sure())

        def compare(call):
            theirs, ours = judge.send(*call), trimtab.send(*call)
            assert trimtab.outcome(*call[1:4], ours) == judge.outcome(*call[1:4], theirs), (
                call,
                ours.text,
                theirs.text,
            )
            seen[call[1], ours.status_code] += 1

        for _ in range(WRITES):
            compare(write := calls.write())
            assert trimtab.look() == judge.look(), write
            for _ in range(4):
                compare(calls.read())

    assert {("PUT", 200), ("PUT", 403), ("PUT", 409), ("DELETE", 200), ("GET", 403), ("GET", 404)} <= seen.keys()
    assert seen["GET", 200] > WRITES / 2
