from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.db import connections
from django.test import Client
from django.utils import timezone
from rest_framework.test import APIClient

from apps.access.models import User
from apps.core import clocks, live, storage
from tests.support.cloud import Cloud
from tests.support.rows import make_token
from tests.support.sight import pulse_for_ever
from tests.support.sites import Site


@pytest.fixture(autouse=True)
def pulsing_database(db):
    pulse_for_ever()
    yield
    storage.duties.end()  # a gateway that was never started has none the less done one


@pytest.fixture
def database_thread(monkeypatch):
    """One thread does all the gateway's database work, within the test's transaction."""
    shared = connections["default"]
    shared.inc_thread_sharing()
    monkeypatch.setattr(live, "connection", Mock())  # to close it after an error would end that transaction
    with ThreadPoolExecutor(1, initializer=connections.__setitem__, initargs=("default", shared)) as pool:
        monkeypatch.setattr(live, "ThreadPoolExecutor", lambda *_, **__: pool)
        for threads in (live.read_database, live.write_database, live._keyed_database):
            monkeypatch.setattr(threads, "_pool", pool)
        yield pool
    shared.dec_thread_sharing()


class Clock:
    def __init__(self):
        self.now = timezone.now()

    def advance(self, seconds):
        """Time passes, and Trimtab is listening."""
        self.advance_deaf(seconds)
        clocks.advance(clocks.LISTENING, clocks.listened() + seconds)

    def advance_deaf(self, seconds):
        """Time passes with the worker running, and no web process."""
        self.step(seconds)
        clocks.advance(clocks.UPTIME, clocks.uptime() + seconds)

    def step(self, seconds):
        """Only the wall clock moves: it is set, or all of Trimtab is away."""
        self.now += timedelta(seconds=seconds)


@pytest.fixture
def clock(monkeypatch):
    """Stands still until it is advanced."""
    clock = Clock()
    monkeypatch.setattr(timezone, "now", lambda: clock.now)
    return clock


@pytest.fixture
def api_as():
    def make(role="", rules="", **fields):
        return APIClient(headers={"Authorization": f"Bearer {make_token(rules, role=role, **fields).secret}"})

    return make


@pytest.fixture
def api(api_as):
    return api_as("admin")


@pytest.fixture
def console_as():
    def make(role):
        client = Client()
        client.force_login(User.objects.get_or_create(username=role, role=role, password="!")[0])
        return client

    return make


@pytest.fixture
def console(console_as):
    return console_as("admin")


@pytest.fixture
def cloud(clock, settings, tmp_path):
    settings.DATA_DIR = tmp_path
    return Cloud(clock)


@pytest.fixture
def site(clock):
    return Site(clock)
