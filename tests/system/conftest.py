"""Tests here run real processes. Most share one server, and use names of their own on it."""

import contextlib

import pytest

from tests.support.fleet import Server, unique
from tests.support.host import real_user, scratch_host
from tests.support.network import Target, Wire
from tests.support.smtp import MailServer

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


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory, stack_env, smtp):
    env = {**stack_env(), "TRIMTAB_EMAIL_URL": smtp.url, "TRIMTAB_ALERT_GRACE": str(GRACE)}
    with _looked_after(Server(tmp_path_factory.mktemp("server"), env)) as server:
        yield server.start()


@pytest.fixture
def server(shared_server):
    yield shared_server
    shared_server.stop_agents()
    for instance in shared_server.rows("instances"):
        shared_server.api("DELETE", f"instances/{instance['id']}/")
    for host in shared_server.rows("hosts"):
        shared_server.api("POST", f"hosts/{host['name']}/retire/")


@pytest.fixture
def own_server(tmp_path, stack_env):
    """Makes a server for this test alone, not yet started."""
    with contextlib.ExitStack() as servers:

        def make(scheme="http", **settings):
            env = stack_env() | {f"TRIMTAB_{name}": str(value) for name, value in settings.items()}
            return servers.enter_context(_looked_after(Server(tmp_path / unique("server"), env, scheme)))

        yield make


@pytest.fixture
def agent(server):
    return server.agent()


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
