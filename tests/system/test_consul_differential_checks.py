"""Consul and Trimtab run the same checks against the same targets, and must come to the same statuses."""

import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.consul import Consul
from tests.support.fleet import unique
from tests.support.grpc_server import health_server
from tests.support.programs import free_port
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("consul-checks")
OF_A_CHECK = ("CheckID", "Name", "Status", "Notes", "ServiceID", "ServiceName")
OF_A_SERVICE = ("ID", "Service", "Tags", "Meta", "Port", "Address", "TaggedAddresses", "Weights", "EnableTagOverride")


@pytest.fixture(scope="module")
def consul(tmp_path_factory):
    with Consul(tmp_path_factory.mktemp("consul"), agent=False) as cluster:
        yield cluster.server


def register(sides, name, **fields):
    for side in sides:
        side.call("PUT", "agent/service/register", json={"Name": name, **fields}).raise_for_status()


def settled(side, name):
    """The type and status of each of the service's checks, once all have a result."""
    checks = [check for check in side.read("agent/checks").values() if check["ServiceName"] == name]
    return all(check["Output"] for check in checks) and {
        each["CheckID"]: (each["Type"], each["Status"]) for each in checks
    }


def health(side, path):
    def cut(entry):
        checks = sorted([check[key] for key in OF_A_CHECK] for check in entry["Checks"])
        return entry["AggregatedStatus"], {key: entry["Service"].get(key) for key in OF_A_SERVICE}, checks

    text, whole = (side.call("GET", f"agent/health/service/{path}{query}") for query in ("?format=text", ""))
    found = [] if whole.status_code == 404 else whole.json() if path.startswith("name/") else [whole.json()]
    words = text.text.strip('"')  # 1.7.3 sends its text for an unknown ID as JSON
    return text.status_code, words, whole.status_code, sorted(map(cut, found), key=lambda entry: entry[1]["ID"])


def test_probes_come_to_the_same_statuses(consul, agent, name, tmp_path):
    sides, traces = (consul, agent), defaultdict(list)
    codes = [200, 500, 500, 200, 500, 500, 500, 200, 500, 200, 200]

    class Scripted(BaseHTTPRequestHandler):
        def do_GET(self):
            """Notes the status that the earlier probes have led to."""
            trace = traces[number := int(self.path[1:])]
            if len(trace) <= len(codes):
                trace.append(sides[number].read("agent/checks")[f"service:{name}-held"]["Status"])
            self.send_response(codes[min(len(trace), len(codes)) - 1])
            self.end_headers()

    with health_server(tmp_path) as grpc, ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as target:
        threading.Thread(target=target.serve_forever).start()
        try:
            for number, side in enumerate(sides):
                check = {"HTTP": f"http://127.0.0.1:{target.server_port}/{number}", "Interval": "1s"}
                register(
                    [side], f"{name}-held", Check={**check, "SuccessBeforePassing": 2, "FailuresBeforeCritical": 3}
                )
            calls = [{"GRPC": f"{grpc.plain}{service}"} for service in ("", "/shop.Cart", "/shop.Down", "/shop.Typo")]
            calls += [{"GRPC": f"127.0.0.1:{free_port()}"}, {"GRPC": grpc.secure}]
            calls += [{"GRPC": grpc.secure, "GRPCUseTLS": True, "TLSSkipVerify": skip} for skip in (True, False)]
            register(sides, name, Checks=[{**call, "Interval": "2s", "Timeout": "3s"} for call in calls])

            theirs, ours = (until(lambda side=side: settled(side, name)) for side in sides)
            until(lambda: min(len(traces[0]), len(traces[1])) > len(codes), "every scripted answer")
        finally:
            for side in sides:
                for each in (name, f"{name}-held"):
                    side.call("PUT", f"agent/service/deregister/{each}")
            target.shutdown()

    assert ours == theirs
    assert [status for _, status in ours.values()].count("passing") == 3
    assert traces[1] == traces[0]
    assert "".join(status[0] for status in traces[1]) == "cppppppccccp"


def test_aliases_and_the_agents_health_follow_alike(consul, agent, name):
    sides, alias = (consul, agent), unique("alias")
    tagged = {"wan": {"Address": "198.51.100.7", "Port": 443}, "lan_ipv4": {"Address": "192.0.2.9", "Port": 81}}
    for number in (1, 2):
        where = {"Address": "192.0.2.1", "Port": 80, "TaggedAddresses": tagged, "Tags": ["v1"], "Meta": {"a": "b"}}
        register(sides, name, ID=f"{name}-{number}", Check={"TTL": "1h", "Status": "passing"}, **where)
    register(sides, alias, Check={"AliasService": f"{name}-1"}, Tags=["v1"], Meta={"a": "b"})
    paths = [f"name/{name}", f"id/{name}-1", f"id/{name}-2", f"id/{alias}", "name/absent", "id/absent"]
    steps = [
        (f"check/pass/service:{name}-1", "passing", "passing"),
        (f"check/warn/service:{name}-1", "warning", "warning"),
        (f"check/fail/service:{name}-2", "critical", "warning"),
        (f"check/fail/service:{name}-1", "critical", "critical"),
        (f"check/pass/service:{name}-2", "critical", "critical"),
        (f"check/pass/service:{name}-1", "passing", "passing"),
        (f"service/maintenance/{name}-1?enable=true&reason=patching", "maintenance", "critical"),
    ]

    for call, of_service, of_alias in steps:
        for side in sides:
            side.call("PUT", f"agent/{call}").raise_for_status()
            until(lambda: settled(side, alias) == {f"service:{alias}": ("alias", of_alias)}, call)  # noqa: B023
        assert [health(agent, path) for path in paths] == [health(consul, path) for path in paths], call
        assert health(agent, paths[0])[1] == of_service
