"""Consul's slower clients, unchanged. scripts/test-clients installs them and runs these tests."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.datacenters import datacenter_under_test
from tests.support.fleet import Server


@pytest.fixture(scope="session", autouse=True)
def _no_way_out():
    """Some of these programs probe for clouds and updates. Each is told not to, and none could."""
    if Path("/proc/net/route").read_text().splitlines()[1:]:
        pytest.skip("this machine's network is in reach: run scripts/test-clients")


@pytest.fixture(scope="session")
def datacenter(tmp_path_factory, postgres, redis):
    folder, env = tmp_path_factory.mktemp("datacenter"), {"TRIMTAB_DATACENTER": "ams1"}
    if postgres:
        env |= {"TRIMTAB_DATABASE_URL": postgres.fresh_url(), "TRIMTAB_BROKER_URL": redis.fresh_url()}
    server = Server(folder, env, migrated=True, workers=2)
    with contextlib.ExitStack() as stack:
        stack.callback(server.stop)
        yield stack.enter_context(datacenter_under_test(server.start, folder))
    assert "Traceback" not in server.logs()


@pytest.fixture(scope="session")
def agent(datacenter):
    return datacenter.agent()


@pytest.fixture(scope="session")
def other_agent(datacenter):
    return datacenter.agent()


@pytest.fixture
def home():
    """A folder for programs that run as nobody, who cannot enter pytest's."""
    with tempfile.TemporaryDirectory(prefix="trimtab-client-") as folder:
        shutil.chown(folder, "nobody")
        yield Path(folder)
