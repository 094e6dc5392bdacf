"""When a session ends, and when another may then have its lock."""

from types import SimpleNamespace

import pytest
from django.utils import timezone

from apps.agents.actions import retire_host, revoke_host
from apps.agents.failure_detector import watch_agents
from apps.agents.models import Agent
from apps.core import clocks
from apps.core.actor import SYSTEM
from apps.core.changes import current_index, writing
from apps.core.errors import Forbidden
from apps.core.limits import OverLimit
from apps.kv import countdowns, sessions, store
from apps.kv.models import Key, LockDelay, LostLock, Session
from apps.kv.session_watch import SessionWatch
from apps.maintenance.actions import USUAL, set_maintenance
from apps.operations.actions import hold
from apps.services.anti_entropy import follow_changes
from apps.services.external.actions import remove
from apps.services.external.models import ExternalNode
from tests.support.rows import (
    make_agent,
    make_agents,
    make_token,
    register_external,
    report_in_full,
    service_report,
    writing_to,
)
from trimtab_agent.shared.acl import Rights, Rule
from trimtab_agent.shared.kv import Operation, Verb
from trimtab_agent.shared.sessions import Terms

MAY = Rights([Rule("session", "", True, "write")])
UNCHECKED = {"node_checks": ()}


class Desk:
    """One host, web-1, whose service has a check; and a rival on another that wants every lock."""

    def __init__(self, clock):
        self.clock, self.watch, self.seq = clock, SessionWatch(), 0
        self.agent, self.token = make_agent("web-1"), make_token(writing_to("web"))
        self.report("passing")
        report_in_full(make_agent("other"))
        self.rival = self.create("other", **UNCHECKED)

    def report(self, status):
        self.seq += 1
        report_in_full(self.agent, service_report("web", self.token, status), seq=self.seq)

    @writing()
    def create(self, node="web-1", **terms):
        return sessions.create_all([Terms(node=node, **terms)])[0]

    def holding(self, **terms):
        session = self.create(**{"lock_delay": 0} | terms)
        assert self.acquire(session)
        return session

    def acquire(self, session, key="lock"):
        return not store.write(SYSTEM, Operation(Verb.LOCK, key, b"mine", session=session.pk)).errors

    def look(self):
        watch_agents()
        follow_changes()
        self.watch.take_turn()
        countdowns.run_down()

    def wait(self, seconds):
        """The clock takes a step, which starts what was set before it, and then the rest."""
        for step in (1, seconds - 1):
            self.clock.advance(step)
            countdowns.run_down()

    def is_free_after(self, seconds, key="lock"):
        """And not before. One second more is the step in which the wait was set."""
        self.wait(seconds + 0.5)
        is_early = self.acquire(self.rival, key)
        self.clock.advance(0.5)
        return not is_early and self.acquire(self.rival, key)


@pytest.fixture
def desk(clock):
    return Desk(clock)


def lives(session):
    return Session.objects.filter(pk=session.pk).exists()


def ask(write_all, session, rights=MAY, host=""):
    with writing():
        return write_all([sessions.Ask(session.pk, rights, host)])[0]


def why_lost():
    return [lost.why for lost in LostLock.objects.all()]


def test_a_session_lasts_twice_its_ttl_from_each_renewal_and_an_outage_does_not_count(desk, clock):
    session = desk.holding(ttl="10s", behavior="delete", lock_delay=10**6, **UNCHECKED)
    desk.wait(19)
    index = current_index()
    assert (ask(sessions.renew_all, session), current_index()) == (session, index)
    clock.advance_deaf(3600)
    desk.wait(20.5)
    assert lives(session)

    desk.wait(1)

    assert (ask(sessions.renew_all, session), Key.objects.existing().count()) == (None, 0)
    assert why_lost() == ["it was not renewed within its TTL of 10s"]
    assert desk.acquire(desk.rival)  # at once, as Patroni's replicas expect


def test_a_clock_that_was_behind_at_a_renewal_does_not_shorten_the_ttl(desk, clock):
    session = desk.create(ttl="10s")
    clock.advance(11)  # one late step, most of which was before the session began
    countdowns.run_down()
    clock.advance(19)
    countdowns.run_down()
    assert lives(session)


@pytest.mark.parametrize(("asked", "through", "seconds"), [(15, "web-1", 15), (600, "WEB-1", 60), (2, "other", 10)])
def test_a_destroyed_sessions_lock_is_held_back(desk, asked, through, seconds):
    ask(sessions.destroy_all, desk.holding(lock_delay=asked * 10**9), host=through)

    assert (Key.objects.get().value, Key.objects.get().session) == (b"mine", "")
    assert why_lost() == (["it was destroyed through other"] if through == "other" else [])
    assert desk.acquire(desk.rival, "another")
    assert desk.is_free_after(seconds)
    countdowns.run_down()
    assert not LockDelay.objects.exists()


@pytest.mark.parametrize(
    ("statuses", "why"),
    [
        (["critical"], "failed"),
        (["critical", "passing"], "failed"),
        ([None], "was removed"),
        ([None, "passing"], "was removed"),
    ],
)
def test_a_check_ends_its_sessions_even_if_it_is_well_again_before_anybody_looks(desk, statuses, why):
    session, bystander = desk.holding(service_checks=("service:web",)), desk.create()
    desk.look()
    for status in statuses:
        desk.report(status)
    desk.look()

    assert (lives(session), lives(bystander), why_lost()) == (False, True, [f'its check "service:web" {why}'])
    assert desk.is_free_after(10)


def test_a_warning_or_a_failure_from_before_ends_nothing(desk):
    desk.report("critical")
    assert str(desk.create(checks=("service:web",))) == "Check 'service:web' is in critical state"
    desk.report("passing")
    session = desk.create(checks=("service:web",))
    desk.report("warning")
    desk.look()
    assert lives(session)


def test_a_silent_host_loses_its_lock_only_once_its_agent_must_have_said_so(desk, clock, settings, api):
    settings.HEARTBEAT_SECONDS = 1
    session, unchecked = desk.holding(name="cron"), desk.create(**UNCHECKED)
    clock.advance(10)
    desk.look()
    assert (Agent.objects.get(pk=desk.agent.pk).liveness, lives(session)) == ("silent", True)

    clock.advance(1)
    desk.look()

    assert (lives(session), lives(unchecked), desk.is_free_after(10)) == (False, True, True)
    (entry,) = api.get("/api/v1/hosts/web-1/timeline/?kind=lock").json()["results"]
    assert entry["text"] == 'The session "cron" lost the lock "lock": its agent fell silent or was revoked.'


def test_hosts_that_fall_silent_together_keep_their_sessions_until_the_ttl(desk, clock):
    make_agents(8)
    session, timed = desk.holding(), desk.create(ttl="30s")
    desk.wait(45)
    desk.look()
    assert (Agent.objects.get(pk=desk.agent.pk).liveness, lives(session), lives(timed)) == ("unverified", True, True)
    desk.wait(45)
    desk.look()
    assert (lives(session), lives(timed)) == (True, False)


def test_maintenance_ends_no_session_and_revocation_and_retirement_do(desk):
    checked, unchecked = desk.holding(), desk.create(**UNCHECKED)
    set_maintenance(desk.agent.host, actor=SYSTEM, until=timezone.now() + USUAL)
    desk.look()
    assert (lives(checked), lives(unchecked)) == (True, True)

    revoke_host(desk.agent.host, actor=SYSTEM)
    desk.look()
    assert lives(checked)  # its agent may still be trying
    desk.wait(21)
    desk.look()
    assert (lives(checked), lives(unchecked)) == (False, True)

    retire_host(desk.agent.host, actor=SYSTEM)
    follow_changes()
    report_in_full(make_agent("web-1"))
    desk.look()
    assert not lives(unchecked)


@pytest.mark.parametrize(("ttl", "seconds"), [("15s", 60), ("2m", 240), ("24h", 600)])
def test_a_restore_ends_every_session_and_holds_back_every_key(desk, ttl, seconds):
    desk.holding(ttl=ttl)
    hold(timezone.now())
    assert (Session.objects.count(), Key.objects.get().session) == (0, "")

    desk.rival = desk.create("other", **UNCHECKED)
    assert desk.is_free_after(seconds, key="taken after the backup")


def test_a_second_restore_does_not_shorten_the_firsts_wait(desk):
    desk.holding(ttl="2m")
    hold(timezone.now())
    hold(timezone.now())
    desk.rival = desk.create("other", **UNCHECKED)
    assert desk.is_free_after(240)


@pytest.mark.parametrize(("rights", "seconds"), [(Rights(), 7200 - 1000), (MAY, 60)])
def test_a_restored_lock_waits_out_its_holders_long_ttl_unless_the_session_is_destroyed(desk, rights, seconds):
    session = desk.holding(ttl="1h", behavior="delete")
    hold(timezone.now())
    desk.rival = desk.create("other", **UNCHECKED)
    desk.wait(1000)
    assert (ask(sessions.renew_all, session), desk.acquire(desk.rival, "another")) == (None, True)

    ask(sessions.destroy_all, session, rights)

    assert desk.is_free_after(seconds)


@pytest.mark.parametrize(
    ("event", "why"),
    [
        (lambda: register_external("RDS", Check={"CheckID": "up", "Status": "critical"}), 'its check "up" failed'),
        (lambda: remove(ExternalNode.objects.get(), actor=SYSTEM), "its node left the catalog"),
        (lambda: report_in_full(make_agent("rds")), "its node left the catalog"),
    ],
    ids=["check", "removal", "takeover"],
)
def test_a_session_on_an_external_node_stands_on_that_node_and_its_checks(desk, event, why):
    register_external("RDS", Check={"CheckID": "up", "Status": "passing"})
    assert str(desk.create("rds")) == "Missing check 'serfHealth' registration"
    session = desk.holding(node="rds", node_checks=("up",))
    desk.look()
    assert (session.node, lives(session)) == ("RDS", True)

    event()
    desk.look()

    assert (lives(session), why_lost(), desk.is_free_after(10)) == (False, [why], True)


def test_what_one_process_adds_to_the_clock_during_anothers_slow_read_counts_once(db, monkeypatch):
    time, read = SimpleNamespace(now=0, monotonic=lambda: time.now), clocks._read
    monkeypatch.setattr(clocks, "time", time)
    slow, other = clocks.Stopwatch("test", 11), clocks.Stopwatch("test", 11)
    other.lap()

    def read_slowly(name):
        monkeypatch.setattr(clocks, "_read", read)
        time.now += 8
        other.lap()
        return read(name)

    monkeypatch.setattr(clocks, "_read", read_slowly)
    slow.lap()
    time.now += 1
    assert slow.lap() == 9


def test_only_a_token_with_the_right_on_its_node_renews_or_destroys_it(desk):
    session, elsewhere = desk.create(ttl="10s"), Rights([Rule("session", "other", False, "write")])
    desk.wait(15)
    for write_all in (sessions.renew_all, sessions.destroy_all):
        assert isinstance(ask(write_all, session, elsewhere), Forbidden)
    assert Session.objects.get(pk=session.pk).due == clocks.listened() + 6


def test_a_group_costs_the_same_statements_as_one_and_a_node_has_a_limit(desk, monkeypatch, django_assert_num_queries):
    monkeypatch.setattr(sessions, "MOST_ON_A_NODE", 20)
    with writing():
        with django_assert_num_queries(7):
            *made, too_many = sessions.create_all([Terms(node="web-1", ttl="10s")] * 21)
        with django_assert_num_queries(2):
            assert sessions.renew_all([sessions.Ask(each.pk, MAY) for each in made]) == made
    assert isinstance(too_many, OverLimit)
