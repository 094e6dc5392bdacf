"""Rollouts and runs are timed by the listening clock, whatever the wall clock does."""

import pytest

from apps.environments.models import Rollout
from apps.environments.runs import reports
from apps.findings.actions import report
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from tests.support.rows import observation
from trimtab_agent.shared import runs

either_way = pytest.mark.parametrize("step", [-7200, 7200])


@pytest.fixture
def hosts(site):
    site.push("good")
    site.add(2)
    site.settle()
    return list(site.hosts)


@either_way
def test_a_step_neither_shortens_nor_stalls_the_watch_of_a_batch(site, hosts, step):
    site.push("new")
    site.step(1)
    site.clock.step(step)

    assert [site.step(1), site.step(9), site.step()] == [0, 0, 1]
    assert (Rollout.objects.first().state, Finding.objects.count()) == ("complete", 0)


@either_way
@pytest.mark.parametrize(("fails_first", "state"), [(True, "complete"), (False, "halted")])
def test_a_check_counts_against_a_revision_only_if_it_failed_after_it(site, hosts, step, fails_first, state):
    def fail():
        report("checks", [observation("web", Kind.CHECK_FAILING, host="host-00")])

    def push():
        site.push("new")
        site.step(1)

    first, second = (fail, push) if fails_first else (push, fail)
    first()
    site.clock.step(step)
    second()
    site.settle()

    assert Rollout.objects.first().state == state


@either_way
def test_runs_are_overdue_after_listening_for_them_and_not_before(site, hosts, step):
    site.clock.step(step)
    site.clock.advance_deaf(7200)
    site.step(60)
    assert Finding.objects.count() == 0

    site.step(4500)
    assert ["missed two runs" in each.cause for each in Finding.objects.open()] == [True, True]


def test_a_pause_on_a_host_lasts_until_its_agent_says_that_it_has_ended(site, hosts):
    reports.take_state(hosts[0].agent, runs.ConfigState(runs.Pause(site.clock.now.timestamp() + 600, "hotfix")))
    site.clock.step(3600)

    assert site.push("new").admissions.get().host.name == "host-01"
