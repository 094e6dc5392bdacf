import gc
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from django.conf import settings as django_settings
from hypothesis import HealthCheck, is_hypothesis_test, settings

from tests.support import migrated
from tests.support.programs import MOST_WORKERS
from tests.support.stack import PRODUCTION, Postgres, Redis

# Each of hundreds of processes would parse the system's CAs, which sign nothing here.
os.environ["SSL_CERT_FILE"] = os.devnull

# Seeded, and with no deadline: a busy machine must not fail a property.
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_report_header():
    return f"stack: {'PostgreSQL and Redis' if PRODUCTION else 'SQLite and a folder'}"


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """None for a single file or test. Otherwise one a core, and one more when system tests spend time waiting."""
    paths = [Path(argument.partition("::")[0]).absolute() for argument in config.args]
    if len(paths) == 1 and paths[0].is_file():
        return 0
    system = config.rootpath / "tests/system"
    has_system = any(path.is_relative_to(system) or system.is_relative_to(path) for path in paths)
    return min(len(os.sched_getaffinity(0)) + has_system, MOST_WORKERS)


def pytest_itemcollected(item):
    """A test with the database in its own process is where SQL can differ. One that plays a fleet is too slow."""
    fixtures = set(item.fixturenames)
    has_database = item.get_closest_marker("django_db") or {"db", "transactional_db"} & fixtures
    if has_database and not {"cloud", "site"} & fixtures and not item.get_closest_marker("one_stack"):
        item.add_marker(pytest.mark.both_stacks)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not PRODUCTION:
        left_out = [item for item in items if item.get_closest_marker("production_only")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]
    items.sort(key=_turn)


def _turn(item):
    """Shared servers take processor time while idle, so their tests are together. Short tests even out the end."""
    # Hypothesis takes constants from the loaded modules, so earlier tests would change its examples.
    if is_hypothesis_test(getattr(item, "obj", None)):
        return 0, False
    if item.path.parent.name != "system":
        return 3, False
    is_alone = not item.get_closest_marker("xdist_group")  # a group is long, and cannot be shared out
    return 2 if "shared_server" in item.fixturenames else 1, is_alone


def pytest_collection_finish():
    """As in the web process. Or the collector would go over every imported module again and again."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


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
    """Django then finds the tests' database migrated."""
    database = django_settings.DATABASES["default"]
    if postgres:
        migrated.fill_postgres(url := postgres.fresh_url())
        database["PORT"], database["TEST"]["TEMPLATE"] = postgres.port, url.rpartition("/")[2]
        yield
    else:
        database["TEST"]["NAME"] = name = "file:tests?mode=memory&cache=shared"
        with closing(sqlite3.connect(name, uri=True)) as in_memory:
            with closing(sqlite3.connect(f"file:{migrated.sqlite_file()}?immutable=1", uri=True)) as original:
                original.backup(in_memory)
            yield
