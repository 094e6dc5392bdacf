"""Lost messages, partitions and kill -9."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from tests.support.fleet import READ_ALL
from tests.support.network import Wire
from tests.support.waiting import until


def test_with_the_server_away_new_services_get_503_and_the_rest_goes_on(server, wire, name):
    agent = server.agent(url=wire.url).once_sure()
    token, reader = server.token(name, "gone"), server.token(rules=READ_ALL)
    agent.add(name, token, Port=80)
    agent.add("gone", token)
    fresh = agent.call("GET", f"health/service/{name}", reader)
    assert "X-Trimtab-Stale" not in fresh.headers

    wire.cut()
    until(lambda: not agent.is_connected())

    for caller in (token, None, "made-up"):
        response = agent.register(name, caller, ID="new")
        assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
    assert agent.register(name, token, Port=81).status_code == 503
    agent.add(name, token, Port=80)
    assert agent.mark("fail", name, token).status_code == 200
    assert agent.deregister("gone", token).status_code == 200
    until(lambda: agent.sync_states() == {name: "pending", "gone": "pending"})
    assert "not connected" in agent.status()

    agent.process.stop()
    agent.start(connected=False)
    copied = agent.call("GET", f"health/service/{name}", reader)
    assert (copied.json(), copied.headers["X-Trimtab-Stale"]) == (fresh.json(), "true")
    assert agent.call("GET", f"health/service/{name}", "never-seen").status_code == 503

    wire.mend()
    until(lambda: server.check_states(name) == ["critical"])
    assert [each["id"] for each in server.rows("services", host=agent.name)] == list(agent.services()) == [name]


@pytest.mark.both_stacks
def test_after_a_lost_reply_the_agent_answers_503_and_takes_the_service_out_again(server, wire, name):
    agent = server.agent(url=wire.url)
    agent.add("first")
    wire.loses = "replies"

    assert agent.register(name).status_code == 503

    assert server.rows("audit", host=agent.name)[0]["target"] == name  # the server had committed it
    wire.mend()
    until(lambda: server.listed(name) == [])
    assert list(agent.services()) == ["first"]


@pytest.mark.both_stacks
def test_seeded_chaos_leaves_agent_and_catalog_alike(server, wire, name):
    dice = random.Random(7)
    agent = server.agent(url=wire.url)
    token, promised = server.token(name), {}
    for step in range(120):
        key, move = f"id-{dice.randrange(6)}", dice.random()
        if move < 0.45 and agent.register(name, token, ID=key, Port=step, Check={"TTL": "1h"}).status_code == 200:
            promised[key] = (step, promised.get(key, (0, "critical"))[1])
        elif 0.45 <= move < 0.55 and agent.deregister(key, token).status_code == 200:
            del promised[key]
        elif 0.55 <= move < 0.7 and agent.mark("pass", key, token).status_code == 200:
            promised[key] = (promised[key][0], "passing")
        elif 0.7 <= move < 0.8:
            wire.loses = dice.choice(["requests", "replies"])
        elif 0.8 <= move < 0.83:
            wire.cut()
        elif 0.83 <= move < 0.86:
            agent.process.kill()
            agent.start(connected=False)
        elif move >= 0.86:
            wire.mend()
            until(agent.is_connected)
    wire.mend()

    def catalog():
        entries = server.read(f"health/service/{name}")
        return {each["Service"]["ID"]: (each["Service"]["Port"], each["Checks"][-1]["Status"]) for each in entries}

    assert promised
    until(lambda: catalog() == promised)
    assert {key: each["Port"] for key, each in agent.services().items()} == {k: v[0] for k, v in promised.items()}


@pytest.mark.parametrize("victim", ["agent", pytest.param("server", marks=pytest.mark.both_stacks)])
def test_kill_9_under_steady_registrations_loses_none_that_was_acknowledged(server, victim):
    agent = server.agent()
    acknowledged, stop = [], threading.Event()

    def register(prefix):
        for number in itertools.count():
            try:
                if agent.register("web", ID=f"{prefix}{number}").status_code == 200:
                    acknowledged.append(f"{prefix}{number}")
                    continue
            except httpx.TransportError:
                pass
            if stop.wait(0.05):
                return

    callers = [threading.Thread(target=register, args=[prefix], daemon=True) for prefix in "abc"]
    for caller in callers:
        caller.start()
    until(lambda: len(acknowledged) >= 30)
    (agent.process if victim == "agent" else server.web).kill()
    stop.set()
    for caller in callers:
        caller.join()

    if victim == "server":
        agent.process.stop()  # so that the catalog is seen as the server kept it, not as the agent repairs it
        server.start_web()
    assert set(server.listed("web")) >= set(acknowledged)
    agent.start()
    assert set(agent.services()) >= set(acknowledged)
    until(lambda: server.listed("web") == sorted(agent.services()))


def test_a_server_outage_raises_no_silence_but_a_killed_agent_does(own_server):
    server = own_server(workers=2, HEARTBEAT=2).start()
    survivor, victim = server.agent(), server.agent()
    survivor.add("web", ID="stays")
    victim.add("web", ID="goes")
    assert survivor.passing("web") == ["goes", "stays"]

    server.web.kill()
    four_heartbeats_ms = 8000
    until(lambda: int(survivor.call("GET", "health/service/web").headers["X-Consul-LastContact"]) > four_heartbeats_ms)
    server.start_web()
    until(lambda: survivor.is_connected() and victim.is_connected())
    assert server.passing("web") == ["goes", "stays"]
    assert server.findings(state="") == []

    victim.process.kill()
    finding = server.finding("agent.silent")
    until(lambda: server.passing("web") == survivor.passing("web") == ["stays"])
    assert server.listed("web") == ["goes", "stays"]
    assert server.api("GET", f"hosts/{victim.name}/")["status"] == "silent"

    victim.start()
    until(lambda: server.passing("web") == ["goes", "stays"] and not server.findings())
    assert [(each["id"], each["host"], each["state"]) for each in server.findings(state="")] == [
        (finding["id"], victim.name, "resolved")
    ]


def test_heartbeats_do_not_keep_a_host_passing_when_its_reports_cannot_get_through(own_server):
    server = own_server(HEARTBEAT=2).start()
    with Wire(server.port) as wire:
        agent = server.agent(url=wire.url)
        agent.add("web")
        wire.loses = "requests"

        agent.mark("fail", "web")

        until(lambda: "its reports do not arrive" in server.finding("agent.silent")["cause"])
        until(lambda: server.passing("web") == [])
        wire.mend()
        server.wait_until_clear(kind="agent.silent")
        assert server.check_states("web") == ["critical"]


def test_a_fleet_cut_off_together_keeps_its_health_and_sends_one_mail(own_server, smtp):
    server = own_server(HEARTBEAT=2, EMAIL_URL=smtp.url, ALERT_TO="network@example.org", ALERT_GRACE=0).start()
    with Wire(server.port) as wire:
        agents = [server.agent(url=wire.url) for _ in range(5)]
        for agent in agents:
            agent.add("web", ID=agent.name)

        wire.cut()

        until(lambda: smtp.mail_for("network@example.org"))
        assert len(server.findings(kind="agent.silent")) == len(server.passing("web")) == 5
        assert all("Unverified" in entry["Checks"][0]["Output"] for entry in server.read("health/service/web"))
        wire.mend()
        until(lambda: len(smtp.mail_for("network@example.org")) == 2)
    assert [mail["Subject"] for mail in smtp.mail_for("network@example.org")] == [
        f"[Trimtab] {state}: Many hosts fell silent together: suspect the network (5 findings)"
        for state in ("CRITICAL", "CLEARED")
    ]


def test_no_retry_of_a_check_is_told_200_for_what_the_server_never_confirmed(server, wire, name):
    agent = server.agent(url=wire.url)
    agent.add(name)
    wire.loses = "requests"
    check = {"Name": "extra", "ServiceID": name, "TTL": "1h"}

    with ThreadPoolExecutor(6) as pool:
        statuses = set(pool.map(lambda _: agent.call("PUT", "agent/check/register", json=check).status_code, range(12)))

    assert statuses == {503}
    assert "extra" not in agent.read("agent/checks")


def test_faults_are_pushed_and_wait_for_no_heartbeat(own_server):
    server = own_server(HEARTBEAT=3600).start()
    agent = server.agent()
    token = server.token("web")
    agent.add("web", token)
    server.delete(token)

    agent.mark("fail", "web", token)
    until(lambda: server.check_states("web") == ["critical"])
    agent.write_file("refused")
    agent.reload()
    server.press(server.finding("service.zombie"), "Approve")
    until(lambda: agent.sync_states() == {"web": "unauthorized", "refused": "in_sync"})


@pytest.mark.production_only  # SQLite has no connection to lose
def test_web_and_worker_carry_on_after_losing_their_database_connections(own_server):
    server = own_server().start()
    agent, token = server.agent(), server.token("web")
    others = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database()"
    with psycopg.connect(server.env["TRIMTAB_DATABASE_URL"], autocommit=True) as connection:
        connection.execute(f"{others} AND pid <> pg_backend_pid()")

    until(lambda: agent.register("web", token).is_success)
    server.delete(token)

    assert server.finding("service.unauthorized")["subject"] == "web"
