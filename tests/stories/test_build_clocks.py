"""Builds, orders and evidence go by Trimtab's own clocks, whatever the wall clock does."""

from datetime import datetime

import pytest

from apps.core.actor import SYSTEM
from apps.findings.models import Finding
from apps.hypervisors.actions.instances import stop_instance
from trimtab_agent.shared import guests

either_way = pytest.mark.parametrize("step", [3600, -3600])


@either_way
def test_a_hung_build_is_given_up_on_time_after_a_clock_step(cloud, clock, step):
    host, instance = cloud.add("a"), cloud.ask()
    cloud.schedule()
    clock.step(step)
    cloud.tend()
    assert (instance.attempts.get().outcome, instance.attempts.get().stalled) == ("building", False)
    assert host.row.state == "healthy"

    clock.advance(301)
    cloud.tend()
    assert instance.attempts.get().outcome == "failed"


@either_way
def test_a_broken_host_is_probed_on_time_and_its_evidence_keeps_its_dates(cloud, clock, api, step):
    host = cloud.add("a", "b")
    host.fails = lambda order: "Denied." if order.wish in (guests.BUILD, guests.CANARY) else ""
    began = clock.now
    cloud.launch()
    shown = Finding.objects.open().get().evidence
    clock.step(step)
    cloud.settle()
    evidence = api.get("/api/v1/hypervisors/a/evidence/").json()
    assert Finding.objects.open().get().evidence == shown
    assert 0 <= (datetime.fromisoformat(evidence["notes"][0]["at"]) - began).total_seconds() < 30
    assert 0 < (datetime.fromisoformat(evidence["next_probe"]) - clock.now).total_seconds() <= 30

    host.fails = lambda order: ""
    cloud.wait(30)
    assert host.row.state == "healthy"


@either_way
def test_a_failed_order_is_sent_again_on_time_after_a_clock_step(cloud, clock, step):
    host, instance = cloud.add("a"), cloud.launch()
    host.fails = lambda order: "Busy."
    stop_instance(instance, actor=SYSTEM)
    cloud.settle()
    clock.step(step)
    cloud.tend()
    assert host.orders() == ()

    clock.advance(15)
    cloud.tend()
    assert [order.wish for order in host.orders()] == ["stop"]
