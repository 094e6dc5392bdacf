"""The same seeded calls go to Consul and to Trimtab. Each allowance here is a difference that docs/consul.md lists."""

import json
import os
from collections import Counter

from tests.support.consul import Consul
from tests.support.consul_calls import IDENTITY, NODE, POLICIES, Calls
from tests.support.fleet import unique

SEED = int(os.environ.get("CONSUL_SEED", "1"))
WRITES = int(os.environ.get("CONSUL_WRITES", "80"))
READS_AFTER_EACH = 6
OWN_TO_EACH_SYSTEM = ("CreateIndex", "ModifyIndex", "ContentHash")
OF_LATER_RELEASES = ("Datacenter", "Interval", "Timeout")  # on the agent's own services and checks


class Side:
    def __init__(self, agent):
        self.agent, self.secrets = agent, {"admin": agent.admin_secret, "anonymous": None}
        for caller, rules in POLICIES.items():
            policy = self._make("policy", Name=unique(caller), Rules=rules)
            self.secrets[caller] = self._make("token", Policies=[{"ID": policy["ID"]}])["SecretID"]
        self.secrets[IDENTITY] = self._make("token", ServiceIdentities=[{"ServiceName": IDENTITY}])["SecretID"]

    def _make(self, kind, **fields):
        return self.agent.call("PUT", f"acl/{kind}", json=fields).raise_for_status().json()

    def send(self, call):
        return self.agent.call(call.method, call.path, self.secrets[call.caller], params=call.query, json=call.body)


def comparable(value):
    if isinstance(value, list):
        items = [comparable(item) for item in value if not _is_consuls_server(item)]
        return sorted(items, key=json.dumps) if items and isinstance(items[0], dict) else items
    if not isinstance(value, dict):
        return value
    left_out = OWN_TO_EACH_SYSTEM + (OF_LATER_RELEASES if "CheckID" in value or "Weights" in value else ())
    if "Datacenter" in value and "Node" in value:
        left_out += ("ID", "Meta", "NodeMeta")
    if value.get("CheckID") == "serfHealth":
        left_out += ("Name", "Output")
    kept = {key: comparable(value[key]) for key in sorted(value) if key not in left_out}
    return kept | {key: {} for key in ("Meta", "ServiceMeta") if kept.get(key, {}) is None}


def _is_consuls_server(item):
    return isinstance(item, dict) and item.get("Node") == "server"


def outcome(call, reply):
    if not reply.is_success or not reply.content:
        return reply.status_code, None
    if call.path == "catalog/services":
        return 200, {name: sorted(tags) for name, tags in reply.json().items() if name != "consul"}
    return 200, comparable(reply.json())


def test_consul_and_trimtab_answer_alike(server, tmp_path):
    calls, seen = Calls(SEED), Counter()
    with Consul(tmp_path, check_update_interval="0s") as consul:  # or it holds new output back for 5 minutes
        judge, trimtab = Side(consul.agent), Side(server.agent(name=NODE))
        for _ in range(WRITES):
            for call in (calls.write(), *(calls.read() for _ in range(READS_AFTER_EACH))):
                theirs, ours = judge.send(call), trimtab.send(call)
                if theirs.status_code == 500:  # its answer to many a caller's mistake
                    assert ours.status_code in (400, 404), (call, theirs.text)
                elif theirs.status_code == 403 and ours.status_code == 404:  # it asks for node:write on an unknown ID
                    assert (call.method, ours.text.startswith("Unknown")) == ("PUT", True), call
                elif (call.path, theirs.text, ours.status_code) == ("agent/checks", "{}", 400):  # it skips the filter
                    assert '"Unknown" is unknown' in ours.text, call
                else:
                    assert outcome(call, ours) == outcome(call, theirs), (call, ours.text, theirs.text)
                seen[call.method, ours.status_code, len(ours.content) > 4] += 1

    assert seen["PUT", 200, False] > WRITES / 3
    assert seen["GET", 200, True] > WRITES
    assert {400, 403, 404} <= {status for _, status, _ in seen}
