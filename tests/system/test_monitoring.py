"""Trimtab watched from outside: by Prometheus, a webhook receiver, a dead-man monitor and a reader of its logs."""

import json
import re
from pathlib import Path

import httpx
import pytest

from tests.support.fleet import client
from tests.support.programs import Process, free_port, peer_program, stop_together
from tests.support.receiver import Receiver
from tests.support.waiting import until

RULES = Path(__file__).parents[2] / "deploy/prometheus-rules.yml"


def json_lines(process):
    """A process also prints a few plain words as it starts and stops."""
    return [json.loads(line) for line in process.output().splitlines() if line.startswith("{")]


def test_prometheus_scrapes_a_zombie_and_runs_the_example_rules(server, agent, name, tmp_path):
    agent.write_file(name)
    agent.reload()
    server.finding("service.zombie", host=agent.name)
    token, port = server.token(role="viewer"), free_port()
    job = {"job_name": "trimtab", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
    settings = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "500ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{**job, "authorization": {"credentials": token.secret}}],
    }
    (tmp_path / "config.yml").write_text(json.dumps(settings))
    command = [peer_program("prometheus"), "--config.file=config.yml", f"--web.listen-address=127.0.0.1:{port}"]
    prometheus = Process(command, tmp_path / "prometheus.log", cwd=tmp_path).start()

    def ask(path):
        try:
            reply = http.get(f"/api/v1/{path}")
        except httpx.TransportError:
            return None
        return reply.json()["data"] if reply.is_success else None

    def alerts():
        return [alert["labels"] for alert in (ask("alerts") or {}).get("alerts", ())]

    try:
        with client(f"http://127.0.0.1:{port}") as http:
            zombies = {"alertname": "TrimtabCriticalFindings", "kind": "service.zombie", "severity": "warning"}
            until(lambda: zombies in alerts(), "the rule to see the zombie")
            until(
                lambda: {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}, "every rule to run"
            )
            assert set(re.findall(r"trimtab_\w+", RULES.read_text())) <= set(ask("label/__name__/values"))
    finally:
        prometheus.kill()


@pytest.mark.production_only
def test_two_workers_and_two_beats_post_once_a_kill_loses_nothing_and_the_log_holds_no_secret(own_server):
    with Receiver() as quick, Receiver() as slow, Receiver() as monitor:
        server = own_server(LOG_FORMAT="json", LOG_LEVEL="debug", ACCESS_LOG="on", DEADMAN_URL=monitor.url).start()
        spares = [server.process("worker"), server.process("beat")]
        try:
            routes = [
                server.api("POST", "alert-routes/", {"name": name, "webhook_url": receiver.url})
                for name, receiver in (("quick", quick), ("slow", slow))
            ]
            until(lambda: monitor.calls, "a dead-man ping")
            slow.answering.clear()
            server.api("POST", f"alert-routes/{routes[1]['id']}/test/")
            until(lambda: slow.calls)
            server.api("POST", f"alert-routes/{routes[0]['id']}/test/")
            until(lambda: server.rows("deliveries", state="sent"), "a post past the slow receiver")
            assert [each["error"] for each in server.rows("deliveries", state="pending")] == [""]  # still on the wire

            server.worker.kill()
            slow.answering.set()
            for process in (server.worker, *spares):
                process.start()
            until(lambda: len(slow.calls) > 1, "the post that the kill cut short")
            for _ in range(20):
                server.api("POST", f"alert-routes/{routes[0]['id']}/test/")
            until(lambda: not server.rows("deliveries", state="pending"))
        finally:
            stop_together(spares)

    assert len(quick.calls) == len({call.headers["webhook-id"] for call in quick.calls}) == 21
    assert all(call.is_signed_with(routes[0]["webhook_secret"]) for call in quick.calls)
    cut_short, again = slow.calls
    assert (again.headers["webhook-id"], again.body) == (cut_short.headers["webhook-id"], cut_short.body)

    token = server.token()
    server.call("GET", f"acl/token/{token.secret}")
    read = server.http.get(f"/v1/catalog/services?token={token.secret}", headers={"X-Request-ID": "from-the-proxy"})
    assert read.headers["X-Request-ID"] == "from-the-proxy"
    until(lambda: "from-the-proxy" in server.web.output())
    for secret in (token.secret, server.admin_secret, "private", *(route["webhook_secret"] for route in routes)):
        assert secret not in server.logs()
    (line,) = [line for line in json_lines(server.web) if line.get("request_id") == "from-the-proxy"]
    assert (line["method"], line["path"], line["status"]) == ("GET", "/v1/catalog/services", 200)
    assert {line["job"] for line in json_lines(server.worker) if "was sent by webhook" in line["message"]} == {
        "send_alerts"
    }
