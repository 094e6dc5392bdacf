"""The data migration, on rows as the one before it leaves them."""

import uuid
from importlib import import_module

import pytest
from django.apps import apps

from apps.alerts.models import Delivery, Notice, Route
from apps.alerts.planning import plan_alerts
from apps.findings.actions import report
from apps.findings.models import Finding
from tests.support.rows import observation

migration = import_module("apps.alerts.migrations.0003_notices_by_channel")


def planned_after_upgrade(clock):
    for step in migration.Migration.operations:
        step.code(apps, None)
    clock.advance(60)
    plan_alerts(clock.now)
    return sorted(Delivery.objects.filter(state="pending").values_list("channel", flat=True))


@pytest.fixture
def route():
    route = Route(name="ops", recipients=["ops@example.org"])
    route.set_webhook("http://receiver.invalid/", "secret")
    route.save()
    return route


@pytest.mark.parametrize(
    ("went", "owed"),
    [
        ({"email": "sent", "webhook": "sent"}, []),
        ({"email": "failed", "webhook": "sent"}, ["email"]),
        ({"email": "sent", "webhook": "failed"}, ["webhook"]),
        ({"webhook": "sent"}, ["email"]),
        ({}, []),
    ],
)
def test_an_upgrade_sends_only_the_open_alerts_that_reached_nobody(route, clock, went, owed):
    report("test", [observation()])
    message = uuid.uuid4()
    Notice.objects.create(route=route, finding=Finding.objects.get(), reason="opened", message_id=message)
    for channel, state in went.items():
        Delivery.objects.create(route=route, channel=channel, state=state, reason="opened", message_id=message)
    assert planned_after_upgrade(clock) == owed


def test_an_upgrade_does_not_alert_old_removals(route, clock):
    report("test", [observation()])
    report("test", [], lambda _: "It has left the catalog.")
    assert planned_after_upgrade(clock) == []
