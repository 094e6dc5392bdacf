"""Work on many hosts goes in bounded writes, and is right whatever happens between two of them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.agents import failure_detector, observations
from apps.agents.failure_detector import watch_agents
from apps.agents.models import Agent, Environment, Host
from apps.core import batches, changes, clocks
from apps.core.actor import SYSTEM
from apps.core.models import ChangeIndex
from apps.core.sql import fetch
from apps.environments.actions.environments import save_rule
from apps.environments.actions.rollouts import roll_back
from apps.environments.classification import membership
from apps.environments.models import Rule
from apps.environments.rollouts import progress
from apps.findings import actions as findings
from apps.findings.models import Finding
from apps.services import anti_entropy
from apps.services.models import CatalogNode
from tests.support.rows import make_agents
from tests.support.waiting import until

WAITING = (
    "SELECT COUNT(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database "
    "WHERE NOT granted AND datname = current_database()"
)
pytestmark = pytest.mark.both_stacks


class Died(Exception):
    pass


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(failure_detector, "AGENTS_AT_ONCE", 3)
    monkeypatch.setattr(findings, "FINDINGS_AT_ONCE", 3)
    monkeypatch.setattr(membership, "HOSTS_AT_ONCE", 3)
    monkeypatch.setattr(progress, "HOSTS_AT_ONCE", 2)


@contextmanager
def before_each_write(happen):
    """Calls it with the number of the write that is about to begin."""
    lock, begun = changes._lock_index, []

    def lock_after_it():
        begun.append(True)
        happen(len(begun))
        return lock()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(changes, "_lock_index", lock_after_it)
        yield


def die_before(fatal, job):
    def die(number):
        if number == fatal:
            raise Died

    with before_each_write(die), pytest.raises(Died):
        job()


def growth_by_write(job, count):
    counts = []
    with before_each_write(lambda _: counts.append(count())):
        job()
    return [later - earlier for earlier, later in pairwise([*counts, count()])]


def hear(agents):
    Agent.objects.filter(pk__in=[each.pk for each in agents]).update(heard_in_step=clocks.listened())


def unverified():
    return Agent.objects.filter(liveness="unverified").count()


@pytest.fixture
def cut_off(clock):
    """Ten hosts, of which the first has missed three heartbeats, and the others two."""
    agents = sorted(make_agents(10), key=lambda each: each.pk)
    clock.advance(9)
    hear(agents[1:])
    clock.advance(22)
    return agents


def test_mass_silence_and_mass_return_commit_in_batches(cut_off):
    def changed():
        return unverified() + Finding.objects.open().count()

    assert growth_by_write(watch_agents, changed) == [3, 3, 3, 1] * 2
    hear(cut_off)
    assert growth_by_write(watch_agents, changed) == [-3, -3, -3, -1] * 2


@pytest.mark.parametrize("away", [0, 600])
@pytest.mark.parametrize("fatal", [2, 4, 6])
def test_a_mass_silence_keeps_its_one_cause_if_the_worker_dies_between_batches(cut_off, clock, fatal, away):
    die_before(fatal, watch_agents)
    for seconds in (away, 10):
        clock.advance(seconds)
        watch_agents()
        assert not Agent.objects.filter(liveness="silent").exists()

    assert unverified() == 10
    assert list(Finding.objects.values_list("group", "occurrences")) == [(Finding.objects.first().group, 1)] * 10


def test_a_mass_silence_is_not_worded_again_until_a_host_returns(cut_off, clock, monkeypatch):
    monkeypatch.setattr(failure_detector, "MANY", 5)
    monkeypatch.setattr(failure_detector, "REST_FOR_MANY", 3600)
    monkeypatch.setattr(observations, "silent", Mock(wraps=observations.silent))

    for _ in range(3):
        watch_agents()
    assert observations.silent.call_count == 10

    hear(cut_off[:1])
    watch_agents()
    assert Finding.objects.open().count() == 9


def test_a_host_that_speaks_between_the_look_and_the_commit_is_not_silent(cut_off):
    with before_each_write(lambda _: hear(cut_off[-1:])):
        watch_agents()

    assert Agent.objects.get(liveness="alive") == cut_off[-1]
    assert Finding.objects.count() == 9


def test_a_worker_that_is_overtaken_gives_the_silence_no_second_cause(cut_off, clock):
    def other_worker_begins(number):
        if number == 1:
            clock.advance(1)
            die_before(2, watch_agents)

    with before_each_write(other_worker_begins):
        watch_agents()
    clock.advance(10)
    watch_agents()

    assert (unverified(), len(set(Finding.objects.values_list("group")))) == (10, 1)


def test_a_turn_of_anti_entropy_takes_a_part_of_a_mass_change_and_says_that_more_waits(cut_off, monkeypatch):
    monkeypatch.setattr(anti_entropy, "TOPICS_PER_TURN", 5)
    watch_agents()

    turns = [(anti_entropy.follow_changes(), CatalogNode.objects.count()) for _ in range(3)]

    assert (turns[0], turns[-1]) == ((True, 6), (False, 10))


def test_a_rule_moves_a_fleet_in_batches_and_goes_on_after_a_crash():
    make_agents(10)
    membership.follow_changes()
    staging = Environment.objects.create(name="staging")
    Host.objects.update(labels={"tier": "web"})
    save_rule(Rule(environment=staging, labels={"tier": "web"}), actor=SYSTEM)
    assert staging.hosts.count() == 3

    die_before(3, membership.follow_changes)

    assert max(growth_by_write(membership.follow_changes, staging.hosts.count)) == 3
    assert staging.hosts.count() == 10


@pytest.fixture
def second_batch_due(site):
    """A rollout to five hosts, which the first has proved."""
    site.add(5)
    rollout = site.push("new")
    site.hosts[0].run()
    site.clock.advance(11)
    Agent.objects.update(heard=clocks.listened())
    return rollout


def test_a_good_run_reads_no_admission_but_its_own(site, second_batch_due):
    progress.advance_all()
    with CaptureQueriesContext(connection) as queries:
        site.hosts[1].report(environment="prod", rollout=second_batch_due.pk)

    (read,) = [each["sql"] for each in queries if 'FROM "environments_admission"' in each["sql"]]
    assert f'"host_id" = {site.hosts[1].agent.host_id}' in read


def test_a_batch_is_admitted_in_bounded_writes_and_a_rollout_that_waits_takes_no_lock(second_batch_due):
    assert growth_by_write(progress.advance_all, second_batch_due.admissions.count) == [2, 2, 0]
    assert growth_by_write(progress.advance_all, second_batch_due.admissions.count) == []


def test_a_rollout_that_is_halted_between_two_writes_admits_no_more_hosts(second_batch_due):
    rollouts = second_batch_due.environment.rollouts
    with before_each_write(lambda number: number == 2 and rollouts.update(state="halted")):
        progress.advance_all()

    assert (rollouts.get().state, second_batch_due.admissions.count()) == ("halted", 3)


def test_a_rollout_completes_if_the_worker_dies_while_it_admits_a_batch(site, second_batch_due):
    die_before(2, progress.advance_all)
    site.settle()

    assert (second_batch_due.environment.rollouts.get().state, site.holding()) == ("complete", ["new"] * 5)


def test_a_rollback_orders_every_run_at_once_and_admits_the_hosts_in_batches(site, second_batch_due):
    site.settle()
    bad = site.push("bad")
    site.step()
    for host in site.hosts:
        host.run()
    back = roll_back(bad.environment, actor=SYSTEM)
    assert (back.admissions.count(), [host.is_due() for host in site.hosts]) == (2, [True] * 5)

    progress.advance_all()
    site.settle()

    assert [host.applied[-2:] for host in site.hosts] == [["bad", "new"]] * 5
    assert back.admissions.filter(outcome="passed").count() == 5


def test_on_sqlite_the_lock_is_left_free_between_batches(monkeypatch):
    monkeypatch.setattr(batches, "connection", SimpleNamespace(vendor="sqlite", in_atomic_block=False))
    monkeypatch.setattr(batches, "time", time := Mock(monotonic=Mock(side_effect=range(0, 100, 4))))

    assert list(batches.batches(range(5), 2)) == [[0, 1], [2, 3], [4]]
    assert [call.args for call in time.sleep.call_args_list] == [(2,), (2,)]


@pytest.mark.production_only
@pytest.mark.django_db(transaction=True)
def test_writers_get_the_lock_in_the_order_that_they_came():
    served = []
    ChangeIndex.objects.get_or_create(pk=1)  # an earlier test that commits has emptied the tables

    def write(name):
        for _ in range(3):
            with changes.writing():
                changes.touch("anything")
                served.append(name)
        connection.close()

    with ThreadPoolExecutor(5) as pool, changes.writing():
        changes.touch("anything")
        for name in range(5):
            pool.submit(write, name)
            until(lambda count=name + 1: fetch(WAITING) == [(count,)], "it to wait")

    assert served[:5] == [0, 1, 2, 3, 4]
