"""A revision upgrades the agent that applies it: a real server, real wheels, and pip."""

import base64
import json
import shutil
import sys

import pytest

from tests.support.fleet import unique
from tests.support.installs import ROOT, install, wheel_of
from tests.support.waiting import until
from trimtab_agent import __version__

NEXT = "99.0.0"


def release(folder, version, broken=""):
    source = shutil.copytree(ROOT / "agent", folder / "source", ignore=shutil.ignore_patterns("__pycache__"))
    (source / "trimtab_agent/__init__.py").write_text(f'__version__ = "{version}"\n')
    if broken:
        (source / "trimtab_agent" / broken).write_text("import a_library_that_is_missing\n")
    return source


class Upgrading:
    """A host whose agent has an install of its own."""

    def __init__(self, server, folder):
        self.server, self.environment = server, unique("fleet")
        self.first = install(ROOT / "agent", folder / "first")[1].parent
        self.launcher = self.first / "bin/trimtab-agent"
        self.agent = server.new_agent("--configure", "--allow-plain-http", environment=self.environment)
        self.agent.process.command[0] = str(self.launcher)
        server.api("PATCH", f"environments/{self.environment}/", {"soak_seconds": 2})
        self.agent.start()
        until(lambda: server.api("GET", f"hosts/{self.agent.name}/configuration/")["managed"], "it to configure")

    def push(self, *resources):
        """Returns the rollout, once it has ended."""
        manifest = base64.b64encode(json.dumps({"resources": resources}, default=str).encode()).decode()
        begun = self.server.api(
            "POST", f"environments/{self.environment}/revisions/", {"files": {"site.yaml": manifest}}
        )

        def ended():
            rollout = self.server.api("GET", f"rollouts/{begun['id']}/")
            return rollout["state"] != "rolling" and rollout

        return until(ended, "the rollout to end", seconds=120)

    def listed(self):
        (row,) = self.server.rows("agents", host=self.agent.name)
        return row

    def restarts(self):
        return self.agent.process.output().count("Restarting as the agent")

    def runs(self):
        return self.server.rows("runs", host=self.agent.name)[::-1]


@pytest.fixture
def host(server, tmp_path):
    return Upgrading(server, tmp_path)


def test_pip_upgrades_the_agent_in_place_and_its_services_never_notice(server, host, tmp_path, name):
    wheel = wheel_of(release(tmp_path, NEXT), tmp_path / "wheel")
    pip = [sys.executable, "-m", "pip", "--python", host.first / "bin/python", "install", "--no-deps", "--no-index"]
    is_installed = f"{host.launcher} --version | grep -qx {NEXT}"
    host.agent.add(name)
    probed = {
        "type": "catalog_service",
        "name": f"{name}-tcp",
        "check": {"tcp": f"127.0.0.1:{server.port}", "interval": "1s"},
    }
    host.push(probed)
    until(lambda: server.passing(name) and server.passing(f"{name}-tcp"), "the services")
    history = server.rows("check-changes", host=host.agent.name), server.rows("findings", host=host.agent.name)

    rollout = host.push(
        probed,
        {"type": "command", "name": "upgrade", "run": [*pip, "--no-compile", wheel], "unless": is_installed},
        {"type": "file", "path": tmp_path / "after", "content": "the run went on"},
    )

    until(lambda: host.runs()[-1]["trigger"] == "start", "the new agent's first run")
    assert (rollout["state"], host.listed()["version"], host.restarts()) == ("complete", NEXT, 1)
    assert [(run["trigger"], run["state"]) for run in host.runs()[-2:]] == [
        ("order", "intentional"),
        ("start", "unchanged"),
    ]
    assert host.agent.process.running
    assert (server.passing(name), server.passing(f"{name}-tcp")) == ([name], [f"{name}-tcp"])
    assert (
        server.rows("check-changes", host=host.agent.name),
        server.rows("findings", host=host.agent.name),
    ) == history


def test_an_install_that_cannot_start_halts_the_rollout_and_a_fix_is_taken_up(host, tmp_path):
    def link_to(name, version, **options):
        commands = install(release(tmp_path / name, version, **options), tmp_path / name)[1]
        return {"type": "link", "path": host.launcher, "target": commands / "trimtab-agent"}

    halted = host.push(link_to("broken", "98.0.0", broken="services/probes.py"))
    assert halted["state"] == "halted"
    assert "cannot start" in halted["reason"]
    assert "a_library_that_is_missing" in halted["reason"]
    assert (host.listed()["version"], host.restarts()) == (__version__, 0)

    assert host.push(link_to("mended", NEXT))["state"] == "complete"
    assert (host.listed()["version"], host.restarts()) == (NEXT, 1)


def test_a_command_that_installs_in_every_run_does_not_restart_the_agent_without_end(server, host):
    host.push({"type": "command", "name": "again", "run": f"touch {host.launcher}", "unless": "false"})
    until(lambda: len(host.runs()) == 2, "the run after the restart")
    (warning,) = server.api("GET", f"runs/{host.runs()[1]['id']}/")["warnings"]
    assert ("avoid a loop" in warning, host.restarts()) == (True, 1)
