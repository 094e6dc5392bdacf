"""Templates that follow the catalog, with a real server and real agents."""

import base64
import json
import subprocess

import pytest

from tests.support.fleet import AGENT, unique
from tests.support.waiting import until
from trimtab_agent.config import memory
from trimtab_agent.config.folder import ConfigData

TEMPLATE = "{% for each in services(vars.service) %}{{ each.id }} {% else %}none {% endfor %}"


class Balancer:
    """A host whose file lists a service. A command notes each version of the file, as a reload would see it."""

    def __init__(self, server, folder, template=TEMPLATE, **file_keys):
        self.server, self.environment, self.service = server, unique("prod"), unique("api")
        self.file, self.other, self.reloads = folder / "upstreams", folder / "other", folder / "reloads"
        note = ["sh", "-c", f"(tr -d '\\n' < {self.file}; echo) >> {self.reloads}"]
        resources = [
            {"type": "file", "path": str(self.file), "template": "upstreams", **file_keys},
            {"type": "file", "path": str(self.other), "content": "as declared"},
            {"type": "command", "name": "reload", "run": note, "on_change": str(self.file)},
        ]
        files = {"site.yaml": json.dumps({"variables": {"service": self.service}, "resources": resources})}
        encoded = {
            path: base64.b64encode(text.encode()).decode()
            for path, text in (files | {"files/upstreams": template}).items()
        }
        server.api("POST", f"environments/{self.environment}/revisions/", {"files": encoded})
        self.agent = server.agent("--configure", "--allow-plain-http", environment=self.environment)
        until(self.runs, "the first run")

    def add(self, service_id, **fields):
        self.agent.add(self.service, ID=service_id, **fields)

    def runs(self):
        return self.server.rows("runs", host=self.agent.name)

    def seen(self):
        return [line.strip() for line in self.reloads.read_text().splitlines()]

    def reloads_with(self, text):
        until(lambda: self.seen()[-1] == text, f"a reload with {text}")

    def run_in_full(self):
        def full():
            return [run for run in self.runs() if run["trigger"] != "services"]

        before = len(full())
        self.server.api("POST", f"hosts/{self.agent.name}/run/")
        until(lambda: len(full()) > before, "a full run")
        return full()[0]


@pytest.mark.both_stacks
def test_a_file_follows_its_service_and_keeps_the_last_instances_that_passed(server, tmp_path):
    lb = Balancer(server, tmp_path)
    assert (lb.seen(), lb.runs()[0]["state"]) == (["none"], "intentional")
    server.finding("template.empty", environment=lb.environment)
    lb.other.write_text("hotfix")

    lb.add("b")
    lb.add("a")
    lb.reloads_with("a b")
    lb.agent.mark("fail", "a")
    lb.reloads_with("b")
    assert lb.other.read_text() == "hotfix"
    reloads = len(lb.seen())

    lb.agent.mark("fail", "b")
    server.finding("template.held", environment=lb.environment)
    lb.file.write_text("by hand")
    assert lb.run_in_full()["counts"]["corrective"] == 2
    assert lb.seen()[reloads:] == ["b"]

    lb.agent.mark("pass", "a")
    lb.reloads_with("a")
    server.wait_until_clear(kind="template.held", environment=lb.environment)
    assert lb.run_in_full()["state"] == "unchanged"


def test_a_file_that_does_not_render_or_validate_stays_until_the_instance_at_fault_goes(server, tmp_path):
    template = "{% for each in services(vars.service) %}{{ each.meta.zone }} {% endfor %}\n"
    lb = Balancer(server, tmp_path, template, validate="grep -v bad %s")
    lb.add("a", Meta={"zone": "{{ 6 * 7 }}"})
    lb.reloads_with("{{ 6 * 7 }}")

    for meta, cause in (({}, '"zone" is not defined'), ({"zone": "bad"}, str(lb.file))):
        lb.add("b", Meta=meta)
        assert cause in server.finding("template.failed", host=lb.agent.name)["cause"]
        assert lb.file.read_text() == "{{ 6 * 7 }} \n"
        assert {each["kind"] for each in server.findings(host=lb.agent.name)} == {"template.failed"}
        lb.agent.deregister("b")
        server.wait_until_clear(kind="template.failed", host=lb.agent.name)

    assert lb.seen() == ["", "{{ 6 * 7 }}"]


def test_a_paused_host_changes_nothing_and_catches_up_when_it_resumes(server, tmp_path):
    lb = Balancer(server, tmp_path)
    pause = [AGENT, "pause", "--data", lb.agent.data, "--for", "1h", "--reason", "hotfix"]
    subprocess.run(pause, check=True, capture_output=True)

    lb.add("a")
    until(lambda: memory.orders(ConfigData(lb.agent.data)).render, "the order")
    server.wait_until_clear(kind="template.empty", environment=lb.environment)
    assert (lb.seen(), len(lb.runs())) == (["none"], 1)

    subprocess.run([AGENT, "resume", "--data", lb.agent.data], check=True, capture_output=True)
    lb.reloads_with("a")
