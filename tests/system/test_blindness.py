"""A real server loses its disk, its database or its sense of time, and must say so or go on judging."""

import contextlib

import pytest

from tests.support.stack import PRODUCTION, Postgres, read_only
from tests.support.surroundings import WallClock, small_disk
from tests.support.waiting import until


def cannot_tell(server, path="/healthz"):
    answer = server.http.get(path)
    return answer.json()["cannot_tell"] if answer.status_code == 503 else ""


def is_stale(caller):
    return "X-Trimtab-Stale" in caller.call("GET", "health/service/web").raise_for_status().headers


def says_so_and_recovers(server, trouble, cause):
    agent = server.agent()
    agent.add("web")
    until(lambda: not is_stale(agent) and not is_stale(server), "fresh reads")

    with trouble:
        until(lambda: cause in cannot_tell(server), "/healthz to fail")
        agent.mark("fail", "web")
        assert cause in cannot_tell(server, "/healthz/full")
        assert is_stale(server)
        until(lambda: is_stale(agent), "the agent to mark its reads")
        findings = server.http.get("/api/v1/findings/", headers=server.as_admin)
        assert cause in findings.headers["X-Trimtab-Cannot-Tell"]

    until(lambda: server.is_healthy("/healthz/full"), "the server to see again")
    server.finding("service.down")
    until(lambda: not is_stale(agent) and not is_stale(server), "fresh reads")
    for _ in range(8):  # more than there are threads, each with a connection of its own
        server.join_secret()
    assert server.rows("findings", kind="agent.silent") == []


@pytest.mark.both_stacks
def test_a_full_disk_fails_the_health_check_and_marks_reads_stale_until_there_is_room(own_server):
    with contextlib.ExitStack() as stack:
        disk = stack.enter_context(small_disk())
        if PRODUCTION:
            postgres = stack.enter_context(contextlib.contextmanager(Postgres.running)(disk.path))
            server = own_server(DATABASE_URL=postgres.fresh_url(), HEARTBEAT=5)
        else:
            server = own_server(data=disk.path / "data", HEARTBEAT=5)
        stack.callback(server.stop)

        says_so_and_recovers(server.start(), disk.full(), "disk is full")


@pytest.mark.production_only
def test_writes_resume_after_postgresql_was_read_only(own_server):
    server = own_server(HEARTBEAT=5).start()

    says_so_and_recovers(server, read_only(server.env["TRIMTAB_DATABASE_URL"]), "read-only")


@pytest.mark.parametrize("step", [pytest.param(-3600, marks=pytest.mark.both_stacks), 3600])
def test_judging_goes_on_through_a_clock_step(own_server, tmp_path, smtp, name, step):
    clock, on_call = WallClock(tmp_path), f"{name}@example.org"
    server = own_server(env=clock.env, HEARTBEAT=4, EMAIL_URL=smtp.url, ALERT_TO=on_call, ALERT_GRACE=3).start()
    dying, alive = server.agent(), server.agent()
    alive.add("web")

    dying.process.kill()
    clock.step(step)
    alive.mark("fail", "web")

    until(lambda: len(smtp.mail_for(on_call)) >= 2, "a mail about each fault")
    found = {(each["kind"], each["host"]) for each in server.rows("findings")}
    assert found == {("agent.silent", dying.name), ("service.down", ""), ("check.failing", alive.name)}
    assert server.is_healthy("/healthz/full")
