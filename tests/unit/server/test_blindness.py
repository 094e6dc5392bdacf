"""While Trimtab would miss a fault, nothing that it answers reads as good news."""

import asyncio
import errno
import sqlite3
from unittest.mock import AsyncMock, Mock

import pytest
from django.db import OperationalError, connection

from apps.core import pulses, queues, storage
from apps.core.models import Pulse
from project.gateway import chores
from project.gateway.chores import Chore
from tests.support.rows import make_agents
from tests.support.sight import pulse
from tests.support.waiting import until


def without(name):
    return lambda: Pulse.objects.filter(process=name).delete()


def failing_with(error):
    return lambda: asyncio.run(Chore("store heartbeats", AsyncMock(side_effect=error), 1, is_duty=True).do())


def sqlite_error(name):
    error = OperationalError()
    error.__cause__ = sqlite3.OperationalError()
    error.__cause__.sqlite_errorname = name
    return error


@pytest.mark.parametrize(
    ("blind", "why", "fails_healthz"),
    [
        (without(pulses.BEAT), "No pulse from the beat", False),
        (without(queues.ANTI_ENTROPY), "Silent agents go unnoticed", False),
        (without("apps.agents.tasks.watch_agents"), "The job watch_agents has not finished", False),
        (without(pulses.WEB), "No web process is listening", False),
        (failing_with(sqlite_error("SQLITE_FULL")), "disk is full", True),
        (failing_with(sqlite_error("SQLITE_BUSY")), "write lock", True),
        (failing_with(KeyError("secret")), "keeps failing with KeyError.", True),
    ],
)
def test_every_summary_says_cannot_tell_and_why(console, api, blind, why, fails_healthz):
    make_agents(1)
    assert "Nothing is wrong" in console.get("/").text
    assert api.get("/api/v1/hosts/host-0/").json()["status"] == "healthy"
    assert console.get("/healthz/full").status_code == 200

    blind()

    overview, full = console.get("/").text, console.get("/healthz/full")
    assert "<h1>Cannot tell</h1>" in overview
    assert why in overview
    assert not [word for word in ("Nothing is wrong", "every agent reports", "healthy") if word in overview]
    assert (full.status_code, why in full.json()["cannot_tell"]) == (503, True)
    assert console.get("/healthz").status_code == (503 if fails_healthz else 200)
    assert why in api.get("/api/v1/system/").json()["cannot_tell"]
    assert api.get("/api/v1/hosts/host-0/").json()["status"] == "unknown"
    assert "trimtab_blind 1.0" in api.get("/metrics").text


def test_a_beat_that_has_just_stopped_is_not_put_down_to_the_worker(client, clock):
    pulse()
    clock.advance(5)
    pulses.note(pulses.BEAT)
    clock.advance(16)

    assert client.get("/healthz/full").json()["cannot_tell"].startswith("No pulse from the beat")


def test_a_write_that_hangs_fails_the_health_check(client, monkeypatch):
    storage.duties.done("store heartbeats")
    assert client.get("/healthz").status_code == 200

    monkeypatch.setattr(storage, "STALLED_SECONDS", -1)
    assert "to store heartbeats" in client.get("/healthz").json()["cannot_tell"]


def test_a_loop_goes_on_after_any_error_and_its_health_check_passes_again(monkeypatch):
    monkeypatch.setattr(chores, "REST_AFTER_FAILURE", 0)
    troubles, outcomes = [], [ValueError, MemoryError, None, asyncio.CancelledError]

    async def work():
        troubles.append(bool(storage.duties.trouble()))
        if error := outcomes.pop(0):
            raise error

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(Chore("store heartbeats", work, 0, is_duty=True).repeat())
    assert troubles == [False, True, True, False]


def test_a_data_folder_that_takes_no_write_is_named(monkeypatch, settings):
    settings.BROKER_URL = ""
    monkeypatch.setattr(storage.tempfile, "TemporaryFile", Mock(side_effect=OSError(errno.EROFS, "Read-only")))

    with pytest.raises(OperationalError) as raised:
        storage.try_disks()
    assert storage.explain(raised.value) == "The data folder takes no write: Read-only."


@pytest.mark.production_only
@pytest.mark.django_db(transaction=True)
def test_the_probe_of_postgresqls_disk_does_not_hold_back_freezing():
    """Autovacuum skips a temporary table, so one that lasts as long as its process would age towards wraparound."""

    def frozen_up_to():
        storage.try_disks()
        with connection.cursor() as cursor:
            cursor.execute("SELECT relfrozenxid::text::bigint FROM pg_class WHERE oid = 'probe'::regclass")
            return cursor.fetchone()[0]

    first = frozen_up_to()

    until(lambda: frozen_up_to() > first, "the table to be renewed")
