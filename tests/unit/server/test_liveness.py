"""Silence, judged from stored heartbeats while the clock is turned by hand."""

from uuid import uuid4

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.agents.actions import retire_host, revoke_host
from apps.agents.enrolment import close_session
from apps.agents.failure_detector import watch_agents
from apps.agents.models import Agent
from apps.alerts.models import Delivery, Route
from apps.alerts.planning import plan_alerts
from apps.core import clocks
from apps.core.actor import SYSTEM
from apps.findings.models import Finding
from apps.services.anti_entropy import follow_changes
from tests.support.rows import make_agents, report_in_full, service_report


class Fleet:
    """Hosts whose heartbeats are spread over the 10 s period."""

    def __init__(self, clock, size, step=2):
        self.clock, self.second, self.step = clock, 0, step
        self.agents = make_agents(size)

    def run(self, seconds, quiet=(), web_is_up=True):
        for _ in range(seconds // self.step):
            (self.clock.advance if web_is_up else self.clock.advance_deaf)(self.step)
            self.second += self.step
            if web_is_up:
                due = [a.pk for n, a in enumerate(self.agents) if n not in quiet and (n - self.second) % 10 < self.step]
                Agent.objects.filter(pk__in=due).update(heard=clocks.listened(), heard_in_step=clocks.listened())
            watch_agents()
            plan_alerts(self.clock.now)

    def count(self, liveness):
        return Agent.objects.filter(liveness=liveness).count()


def test_three_missed_heartbeats_make_a_host_silent_and_one_brings_it_back(clock):
    fleet = Fleet(clock, 2)
    fleet.run(30, quiet=[0])
    assert fleet.count("silent") == 0

    fleet.run(2, quiet=[0])
    assert Finding.objects.open().get().host == "host-0"

    fleet.run(10)
    assert (fleet.count("alive"), Finding.objects.open().count()) == (2, 0)


def test_time_when_the_server_was_down_does_not_count(clock):
    fleet = Fleet(clock, 2)
    fleet.run(120, web_is_up=False)
    fleet.run(30, quiet=[0])
    assert not Finding.objects.exists()

    fleet.run(2, quiet=[0])
    assert Finding.objects.get().host == "host-0"


def test_silence_adds_up_across_restarts(clock):
    fleet = Fleet(clock, 2)
    for _ in range(3):
        assert not Finding.objects.exists()
        fleet.run(12, quiet=[0])
        fleet.run(10, web_is_up=False)

    assert Finding.objects.get().host == "host-0"


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_clock_step_hides_no_dead_host_and_blames_no_live_one(clock, step):
    fleet = Fleet(clock, 3)
    fleet.run(20, quiet=[0])
    clock.step(step)
    fleet.run(10, quiet=[0])
    assert not Finding.objects.exists()

    fleet.run(2, quiet=[0])
    assert Finding.objects.get().host == "host-0"


def test_a_crash_is_not_put_down_to_another_hosts_planned_stop(clock):
    fleet = Fleet(clock, 3)
    close_session(fleet.agents[0])
    fleet.run(40, quiet=[0, 1])

    stopped, crashed = Finding.objects.open().order_by("host")
    assert "was shut down" in stopped.cause
    assert "stopped sending heartbeats" in crashed.cause
    assert stopped.group != crashed.group


@pytest.mark.parametrize("was_silent", [False, True])
def test_a_revoked_agent_is_a_finding_until_its_host_is_retired(clock, console, was_silent):
    fleet = Fleet(clock, 1)
    fleet.run(40, quiet=[0] if was_silent else [])
    revoke_host(fleet.agents[0].host, actor=SYSTEM)
    fleet.run(40, quiet=[0])

    finding = Finding.objects.get()
    assert (finding.kind, finding.state, finding.occurrences) == ("agent.silent", "open", 1)
    assert "locked out" in finding.cause
    assert "every agent reports" not in console.get("/").text

    retire_host(fleet.agents[0].host, actor=SYSTEM)
    fleet.run(2, quiet=[0])
    assert Finding.objects.get().resolution == "The host was retired."


def test_a_revoked_agents_finding_is_cured_when_its_host_rejoins(clock):
    fleet = Fleet(clock, 1)
    revoke_host(host := fleet.agents[0].host, actor=SYSTEM)
    fleet.run(2)
    Agent.objects.create(id=uuid4(), host=host)
    fleet.run(2)

    assert Finding.objects.values_list("state", "resolution").get() == ("resolved", "")


def test_a_server_restart_does_not_bring_a_silent_host_back(clock):
    fleet = Fleet(clock, 2)
    fleet.run(40, quiet=[0])
    fleet.run(40, web_is_up=False)
    fleet.run(40, quiet=[0])

    assert (Finding.objects.get().state, Finding.objects.get().occurrences) == ("open", 1)


@pytest.mark.parametrize(
    ("size", "lost", "liveness"), [(10, 5, "unverified"), (5, 4, "silent"), (20, 6, "silent"), (20, 7, "unverified")]
)
def test_over_30_percent_and_at_least_five_together_point_to_the_network(clock, size, lost, liveness):
    fleet = Fleet(clock, size)
    fleet.run(10)
    for _ in range(25):
        fleet.run(2, quiet=range(lost))
        assert fleet.count("alive") + fleet.count(liveness) == size

    assert fleet.count(liveness) == lost
    assert len({finding.group for finding in Finding.objects.open()}) == 1


def test_a_host_that_stays_away_after_the_network_is_back_turns_silent(clock):
    fleet = Fleet(clock, 8)
    fleet.run(60, quiet=range(8))

    fleet.run(20, quiet=[0])
    assert (fleet.count("unverified"), fleet.count("silent")) == (1, 0)
    fleet.run(30, quiet=[0])
    assert (fleet.count("unverified"), fleet.count("silent")) == (0, 1)


def test_200_hosts_going_silent_together_are_one_mail(clock):
    Route.objects.create(name="ops", recipients=["ops@example.org"])
    fleet = Fleet(clock, 200, step=10)

    fleet.run(120, quiet=range(200))
    fleet.run(30)

    assert [mail.subject for mail in Delivery.objects.order_by("id")] == [
        f"[Trimtab] {state}: Many hosts fell silent together: suspect the network (200 findings)"
        for state in ("CRITICAL", "CLEARED")
    ]


def test_silence_resolves_no_other_finding(clock):
    fleet = Fleet(clock, 1)
    report_in_full(fleet.agents[0], service_report("refused"))

    fleet.run(40, quiet=[0])
    follow_changes()

    assert sorted(Finding.objects.open().values_list("kind", flat=True)) == ["agent.silent", "service.zombie"]


def test_an_old_mass_silence_does_not_shelter_a_host_that_dies_later(clock):
    fleet = Fleet(clock, 12, step=10)
    fleet.run(100, quiet=range(5))

    fleet.run(60, quiet=range(6))

    assert (fleet.count("unverified"), fleet.count("silent")) == (5, 1)


def test_agents_that_said_goodbye_are_not_blamed_on_the_network(clock):
    fleet = Fleet(clock, 6, step=10)
    for agent in fleet.agents:
        close_session(agent)

    fleet.run(60, quiet=range(6))

    assert fleet.count("silent") == 6
    assert "was shut down" in Finding.objects.first().cause


def test_the_mail_says_when_a_silence_ended_by_retirement(clock):
    Route.objects.create(name="ops", recipients=["ops@example.org"])
    fleet = Fleet(clock, 1, step=10)
    fleet.run(120, quiet=[0])

    retire_host(fleet.agents[0].host, actor=SYSTEM)
    fleet.run(20, quiet=[0])

    assert "The host was retired." in Delivery.objects.first().text


def test_silence_that_is_already_reported_takes_no_lock(clock):
    fleet = Fleet(clock, 2)
    fleet.run(40, quiet=[0])
    with CaptureQueriesContext(connection) as queries:
        watch_agents()

    assert Finding.objects.open().count() == 1
    assert not [query for query in queries if "core_changeindex" in query["sql"]]
