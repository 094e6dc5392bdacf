from datetime import datetime, timedelta

import pytest
from django.apps import apps
from django.utils import timezone

from apps.access.actions import delete_token
from apps.access.models import Token
from apps.agents.actions import retire_host
from apps.agents.models import Host
from apps.alerts.models import Delivery, Notice, Route
from apps.alerts.planning import plan_alerts
from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry
from apps.environments.tasks import expire_runs
from apps.findings.actions import mute, report
from apps.findings.models import Finding
from apps.hypervisors.actions.hypervisors import probe
from apps.hypervisors.actions.instances import delete_instance
from apps.operations.retention import expire_history
from apps.services.anti_entropy import follow_changes
from tests.support.rows import make_agent, make_token, observation, report_in_full, service_report, writing_to

pytestmark = pytest.mark.both_stacks

DAY = 86400


def test_a_steady_fleet_leaves_no_table_growing(cloud, site, clock, settings, monkeypatch):
    # Fields' defaults hold the real `timezone.now`.
    monkeypatch.setattr(timezone, "datetime", type("Turned", (datetime,), {"now": lambda tz=None: clock.now}))
    settings.KEEP_DAYS = settings.KEEP_RUN_DAYS = settings.KEEP_AUDIT_DAYS = 1.5
    Route.objects.create(name="all", recipients=["ops@example.org"])
    hypervisor, (configured,), token = cloud.add("hv-1"), site.add(), make_token(writing_to("web"))
    site.push("hello"), site.settle()

    def live_a_day(day):
        configured.run()
        for seq, status in enumerate(("critical", "passing"), 1):
            report_in_full(configured.agent, service_report("web", token, status), seq=2 * day + seq)
        for seen in ([observation(f"subject-{day}")], []):
            report("test", seen)
            clock.advance(100)
            plan_alerts(timezone.now())
        Delivery.objects.update(state="sent")
        delete_instance(cloud.launch(), actor=SYSTEM), probe(hypervisor.row, actor=SYSTEM), cloud.settle()
        delete_token(make_token(puppet="enc"), actor=SYSTEM)
        retire_host(make_agent("short-lived").host, actor=SYSTEM), follow_changes()
        clock.advance(DAY)
        expire_history(), expire_runs()
        return {model.__name__: model.objects.count() for model in apps.get_models()}

    *_, third, fourth = map(live_a_day, range(4))
    assert fourth == third
    assert not [
        name for name in ("Run", "CheckChange", "Attempt", "Delivery", "Finding", "AuditEntry") if not fourth[name]
    ]


def test_what_still_matters_stays_however_old(cloud, clock):
    cloud.add("hv-1")
    instance, token = cloud.launch(), make_token(writing_to("web"))
    report_in_full(make_agent(), service_report("web", token))
    delete_token(token, actor=SYSTEM)
    report("test", [observation(name) for name in ("open", "muted", "unannounced", "plain")])
    found = {finding.subject: finding for finding in Finding.objects.all()}
    mute(found["muted"], timezone.now() + timedelta(days=1000), actor=SYSTEM)
    route = Route.objects.create(name="all", recipients=["ops@example.org"])
    Notice.objects.create(route=route, finding=found["unannounced"], reason="opened")
    report("test", [observation("open")])

    clock.advance(400 * DAY)
    expire_history()

    assert {finding.subject for finding in Finding.objects.all()} == {"open", "muted", "unannounced"}
    assert [event.kind for event in found["open"].events.all()] == ["opened"]
    assert instance.attempts.get().decision is not None
    assert (Token.objects.filter(pk=token.pk).count(), Host.objects.count()) == (1, 2)


def test_a_clock_that_steps_years_ahead_erases_no_history(clock):
    delete_token(make_token(), actor=SYSTEM)
    expire_history()
    entries = AuditEntry.objects.count()

    clock.step(3650 * DAY)
    clock.advance(3600)
    expire_history()
    assert AuditEntry.objects.count() == entries > 0

    clock.advance(DAY)  # so it was the old date that was wrong
    expire_history()
    assert AuditEntry.objects.count() == 0
