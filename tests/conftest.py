import os

import pytest
from django.conf import settings as django_settings
from hypothesis import HealthCheck, settings

from tests.support.stack import PRODUCTION, Postgres, Redis

# Seeded, and with no deadline: a busy machine must not fail a property.
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_report_header():
    return f"stack: {'PostgreSQL and Redis' if PRODUCTION else 'SQLite and a folder'}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skip. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def postgres():
    """None on the embedded stack."""
    yield from Postgres.running() if PRODUCTION else [None]


@pytest.fixture(scope="session")
def redis():
    yield from Redis.running() if PRODUCTION else [None]


@pytest.fixture(scope="session")
def django_db_modify_db_settings(postgres):
    if postgres:
        django_settings.DATABASES["default"]["PORT"] = postgres.port
