import math
from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django.utils.html import escape
from prometheus_client.parser import text_string_to_metric_families

from apps.agents.models import Agent
from apps.alerts import deadman
from apps.alerts.actions import send_test
from apps.alerts.models import Delivery, Route
from apps.alerts.planning import plan_alerts
from apps.core.actor import SYSTEM
from apps.core.models import Pulse, Restore
from apps.findings.actions import report
from apps.monitoring.metrics import exposition
from apps.monitoring.status import read_system
from tests.support.receiver import Receiver
from tests.support.rows import make_agents, observation
from tests.support.sight import pulse


def metrics():
    families = text_string_to_metric_families(exposition().decode())
    samples = [sample for family in families for sample in family.samples]
    return {" ".join([each.name.removeprefix("trimtab_"), *each.labels.values()]): each.value for each in samples}


@pytest.fixture
def work(clock, settings):
    settings.EMAIL_HOST = "127.0.0.1"  # mail is queued here, and never sent
    Route.objects.create(name="ops", recipients=["ops@example.org"])

    def after(seconds):
        clock.advance(seconds)
        pulse()
        plan_alerts(clock.now)

    after(0)
    return after


def test_metrics_tell_the_state_in_as_many_queries_for_a_fleet_as_for_none(work, clock):
    exposition()
    with CaptureQueriesContext(connection) as of_none:
        calm = metrics()
    assert (calm["findings_open service.zombie critical"], calm["sync_lag_seconds"], calm["alerting_up"]) == (0, 0, 1)

    _, silent, behind, *_ = make_agents(5)
    Agent.objects.update(last_seen=clock.now, last_in_step=clock.now, session_at=clock.now)
    report("test", [observation(name, host="host-0") for name in "ab"])
    send_test(Route.objects.get(), actor=SYSTEM)
    Delivery.objects.update(created_at=clock.now)
    Restore.objects.create(backup_taken_at=clock.now, index=1)
    work(40)
    Agent.objects.filter(pk=silent.pk).update(liveness="silent")
    Agent.objects.filter(pk=behind.pk).update(behind_since=clock.now - timedelta(seconds=40))
    Pulse.objects.filter(process="builds").update(uptime=F("uptime") - 90)
    Pulse.objects.filter(process="default").delete()

    with CaptureQueriesContext(connection) as of_fleet:
        found = metrics()
    expected = {
        "findings_open service.zombie critical": 2,
        "findings_open check.failing warning": 0,
        "blind": 1,
        "hosts healthy": 0,
        "hosts unknown": 3,
        "hosts degraded": 1,
        "hosts silent": 1,
        "restore_held": 1,
        "sync_agents_behind": 1,
        "sync_lag_seconds": 40,
        "alerting_up": 0,
        "process_up worker": 0,
        "process_up beat": 1,
        "process_pulse_age_seconds beat": 0,
        "queue_age_seconds builds": 90,
        "queue_age_seconds alerts": 0,
        "queue_age_seconds default": math.inf,
        "queue_waiting alerts": 1,
        "queue_oldest_waiting_seconds alerts": 40,
        "queue_waiting builds": 0,
        "deliveries email pending": 1,
        "deliveries webhook sent": 0,
    }
    assert {name: found[name] for name in expected} == expected
    assert found.keys() == calm.keys()
    assert len(of_fleet) <= len(of_none) <= 20


def test_metrics_and_the_system_page_need_the_viewer_role(api_as, client, console_as):
    viewer, roleless = api_as("viewer"), api_as("")
    Pulse.objects.all().delete()
    for path in ("/metrics", "/api/v1/system/"):
        assert [caller.get(path).status_code for caller in (client, roleless, viewer)] == [401, 403, 200]
    assert viewer.get("/metrics", headers={"Accept": "text/plain;version=0.0.4"}).text.startswith("# HELP trimtab_")
    system = viewer.get("/api/v1/system/").json()
    assert (system["database"]["engine"], system["deadman"]["state"]) == (connection.vendor, "off")
    assert [queue["age_seconds"] for queue in system["queues"]] == [None] * 4
    assert escape(system["alerting_problem"]) in console_as("viewer").get("/system/").text


def test_the_dead_man_url_is_pinged_once_a_minute_and_sooner_after_a_failure(work, settings, api, console):
    with Receiver() as monitor:
        settings.DEADMAN_URL, monitor.status = monitor.url, 500
        assert [deadman.claim_ping(), deadman.claim_ping()] == [True, False]
        deadman.ping()
        assert read_system().deadman.error == "The dead-man URL answered 500."
        work(10)
        monitor.status = 200
        assert deadman.claim_ping()
        deadman.ping()
    assert [call.path for call in monitor.calls] == ["/hook/private-path?key=private-key"] * 2
    assert read_system().deadman.state == "active"
    assert "private" not in api.get("/api/v1/system/").text + api.get("/metrics").text + console.get("/system/").text
    work(59)
    assert not deadman.claim_ping()
    work(1)
    assert deadman.claim_ping()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("beat", "No pulse from the beat"),
        ("planner", "The job plan_alerts has not finished"),
        ("stuck", "more than 5 minutes"),
        ("refused", "The last mail of the route ops did not go out"),
        ("no route", "no route is enabled"),
        ("no smtp", "TRIMTAB_EMAIL_URL"),
    ],
)
def test_the_ping_is_withheld_while_an_alert_would_reach_nobody(work, clock, settings, fault, words):
    settings.DEADMAN_URL = "http://monitor.invalid/"
    send_test(Route.objects.get(), actor=SYSTEM)
    assert read_system().deadman.state == "pending"
    {
        "beat": Pulse.objects.filter(process="beat").delete,
        "planner": lambda: (pulse(), clock.advance(31), pulse(but=["apps.alerts.tasks.plan_alerts"])),
        "stuck": lambda: (Delivery.objects.update(created_at=clock.now), work(301)),
        "refused": lambda: Delivery.objects.update(state="failed"),
        "no route": lambda: Route.objects.update(enabled=False),
        "no smtp": lambda: setattr(settings, "EMAIL_HOST", ""),
    }[fault]()

    assert not deadman.claim_ping()
    system = read_system()
    assert system.deadman.state == "withheld"
    assert words in system.alerting_problem
