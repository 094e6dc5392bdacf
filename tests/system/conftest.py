"""Tests here run real processes. Most share one server, and use names of their own on it."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.datacenters import datacenter_under_test
from tests.support.fleet import Server, unique
from tests.support.host import real_user, scratch_host
from tests.support.network import Target, Wire
from tests.support.nova.client import Nova
from tests.support.programs import program
from tests.support.smtp import MailServer
from tests.support.throwaway import hosts as throwaway
from tests.support.throwaway.web import bare_host

GRACE = 3


@pytest.fixture(scope="session")
def stack_env(postgres, redis):
    def fresh():
        return (
            {"TRIMTAB_DATABASE_URL": postgres.fresh_url(), "TRIMTAB_BROKER_URL": redis.fresh_url()} if postgres else {}
        )

    return fresh


@pytest.fixture(scope="session")
def smtp():
    server = MailServer().start()
    yield server
    server.stop()


@contextlib.contextmanager
def _looked_after(server):
    try:
        yield server
    finally:
        server.stop()
    _, traceback, rest = server.logs().partition("Traceback")
    assert not traceback, rest[:6000]


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory, stack_env, smtp):
    env = {**stack_env(), "TRIMTAB_EMAIL_URL": smtp.url, "TRIMTAB_ALERT_GRACE": str(GRACE)}
    with _looked_after(Server(tmp_path_factory.mktemp("server"), env, migrated=True, workers=2)) as server:
        yield server.start()


@pytest.fixture
def server(shared_server):
    yield shared_server
    shared_server.stop_agents()
    for instance in shared_server.rows("instances"):
        shared_server.api("DELETE", f"instances/{instance['id']}/")
    for node in shared_server.rows("external-nodes"):
        shared_server.api("DELETE", f"external-nodes/{node['name']}/")
    for host in shared_server.rows("hosts"):
        shared_server.api("POST", f"hosts/{host['name']}/retire/")


@pytest.fixture
def own_server(tmp_path, stack_env):
    """Makes a server for this test alone, not yet started."""
    with contextlib.ExitStack() as servers:

        def make(scheme="http", env=None, data=None, workers=1, **settings):
            env = stack_env() | (env or {}) | {f"TRIMTAB_{name}": str(value) for name, value in settings.items()}
            server = Server(tmp_path / unique("server"), env, scheme, migrated=True, data=data, workers=workers)
            return servers.enter_context(_looked_after(server))

        yield make


@pytest.fixture
def agent(server):
    return server.agent()


@pytest.fixture
def datacenter(server, tmp_path):
    with datacenter_under_test(lambda: server, tmp_path) as datacenter:
        yield datacenter


@pytest.fixture
def name():
    return unique("web")


@pytest.fixture
def wire(server):
    with Wire(server.port) as wire:
        yield wire


@pytest.fixture
def target():
    with Target() as target:
        yield target


@pytest.fixture
def host():
    with scratch_host() as host:
        yield host


@pytest.fixture
def user(host):
    """A real one, whose home is the host's folder `home`."""
    with real_user(host.path("home")) as user:
        yield user


@pytest.fixture(scope="module")
def overlay_host():
    """For packages and users. Mark the module with `xdist_group`, or each worker makes one."""
    with throwaway.overlay_host() as host:
        yield host


@pytest.fixture(scope="package")
def systemd_host():
    """It takes seconds to boot, so mark each user with `xdist_group("systemd")`, and give units names of their own."""
    with bare_host() as host:
        yield host


@pytest.fixture(scope="package")
def _shared_nova(tmp_path_factory):
    with Nova(tmp_path_factory.mktemp("nova")) as nova:
        yield nova


@pytest.fixture
def nova(_shared_nova):
    """A clean cloud of 12 hosts. It takes seconds to start, so mark each user with `xdist_group("nova")`."""
    with _shared_nova.lent() as nova:
        yield nova


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    unaccelerated = ["--disable-gpu", "--disable-software-rasterizer"]  # or it would emulate a graphics card
    # The shell is the same engine without the browser's own windows, which are costly to draw.
    chromium = shutil.which("chromium-headless-shell") or program("chromium", "chromium-headless-shell")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet + unaccelerated)
