"""Drift from end to end: a real server, and real agents whose files are changed behind their backs."""

import base64
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.fleet import unique
from tests.support.throwaway import hosts, packages
from tests.support.waiting import until

DRIFTED = "resource.drifted"
# The limit is the new user namespace's own, so nothing else on this machine is affected.
NO_WATCHES = ["unshare", "--map-root-user", "sh", "-c", 'echo 0 > /proc/sys/user/max_inotify_watches && exec "$@"', "-"]


class Managed:
    """One host in an environment of its own, with a folder that it manages."""

    def __init__(self, server, folder):
        self.server, self.environment = server, unique("prod")
        self.etc = folder / "etc"
        self.conf = self.etc / "app.conf"
        self.resources = [{"type": "directory", "path": self.etc}, self.file("app.conf")]

    def file(self, name, **fields):
        return {"type": "file", "path": self.etc / name, "content": "managed\n", **fields}

    def push(self):
        manifest = json.dumps({"resources": self.resources}, default=str).encode()
        files = {"site.yaml": base64.b64encode(manifest).decode()}
        self.server.api("POST", f"environments/{self.environment}/revisions/", {"files": files})

    def set(self, **settings):
        self.server.api("PATCH", f"environments/{self.environment}/", settings)

    def start(self, prefix=(), **settings):
        self.push()
        self.set(**settings)
        self.agent = self.server.new_agent("--configure", "--allow-plain-http", environment=self.environment)
        self.agent.process.command[:0] = prefix
        self.agent.start()
        until(self.runs, "the first run")
        return self

    def runs(self):
        return self.server.rows("runs", host=self.agent.name)

    def findings(self, **filters):
        return self.server.findings(host=self.agent.name, **{"kind": DRIFTED} | filters)

    def drifted(self, *paths):
        """Waits until just these have findings, and returns the first in full."""
        wanted = sorted(map(str, paths))
        until(lambda: sorted(each["subject"] for each in self.findings()) == wanted, f"drift of {wanted}")
        return next((self.again(each) for each in self.findings() if each["subject"] == str(paths[0])), None)

    def again(self, finding):
        return self.server.api("GET", f"findings/{finding['id']}/")


@pytest.fixture
def managed(server, tmp_path):
    return Managed(server, tmp_path)


@pytest.mark.both_stacks
def test_a_hand_edit_is_a_finding_with_its_diff_until_it_is_undone_or_corrected(server, managed):
    secret, quiet = managed.etc / "secret", managed.etc / "quiet"
    managed.resources += [managed.file("secret", content="hunter2", sensitive=True), managed.file("quiet")]
    managed.start()
    quiet.touch()
    quiet.write_text("managed\n")
    managed.conf.write_text("hotfix\n")
    secret.write_text("hunter3")

    finding = managed.drifted(managed.conf, secret)

    assert finding["cause"] == f"The file {managed.conf} on {managed.agent.name} differs from its catalog (content)."
    assert "-hotfix\n+managed" in finding["details"]["events"][0]["diff"]
    assert "hunter" not in json.dumps(managed.drifted(secret, managed.conf)) + server.logs()
    assert (managed.conf.read_text(), len(managed.runs())) == ("hotfix\n", 1)

    secret.write_text("hunter2")
    managed.drifted(managed.conf)
    server.press(finding, "Correct now")
    managed.drifted()
    assert managed.conf.read_text() == "managed\n"
    assert [(each["cured"], each["occurrences"]) for each in managed.findings(state="resolved")] == [(True, 1)] * 2


def test_pause_keeps_a_hotfix_and_is_no_cure(server, managed):
    managed.start().conf.write_text("hotfix\n")
    finding = managed.drifted(managed.conf)

    server.press(finding, "Pause")
    managed.drifted()
    until(lambda: server.api("GET", f"hosts/{managed.agent.name}/configuration/")["paused_until"])
    managed.set(on_drift="correct")
    managed.agent.process.stop()
    managed.agent.start()

    assert (managed.again(finding)["cured"], managed.conf.read_text()) == (False, "hotfix\n")
    server.api("DELETE", f"hosts/{managed.agent.name}/pause/")
    until(lambda: len(managed.runs()) > 1, "a run")
    assert managed.conf.read_text() == "managed\n"


def test_a_new_revisions_writes_open_no_finding(managed):
    managed.resources.append(managed.file("witness"))
    managed.start().resources[1]["content"] = "revised\n"
    managed.push()
    until(lambda: managed.conf.read_text() == "revised\n" and len(managed.runs()) > 1, "the new revision")

    (managed.etc / "witness").write_text("hotfix\n")

    managed.drifted(managed.etc / "witness")
    assert managed.findings(state="resolved") == []


def test_on_drift_correct_acts_at_once_and_tells_of_a_fight(managed):
    reloaded = managed.etc / "reloaded"
    reload = {"type": "command", "name": "reload", "run": ["touch", reloaded], "on_change": managed.conf}
    managed.resources.append(reload)
    managed.start(on_drift="correct")

    for _ in range(3):
        reloaded.unlink()
        managed.conf.write_text("theirs\n")
        until(reloaded.exists, "a correction")
        assert managed.conf.read_text() == "managed\n"
        managed.drifted()
    managed.conf.write_text("theirs\n")

    until(lambda: any("it has undone 3 corrections" in each["cause"] for each in managed.findings()), "the fight")
    assert [(each["trigger"], each["state"]) for each in managed.runs()][-4:-1] == [("drift", "corrective")] * 3


def test_noop_reports_drift_made_while_the_agent_was_down_and_corrects_nothing(managed):
    managed.etc.mkdir()
    managed.conf.write_text("managed\n")
    managed.resources.append(managed.file("pending"))
    managed.start(noop=True, on_drift="correct").conf.write_text("hotfix\n")
    finding = managed.drifted(managed.conf)
    assert ("noop" in finding["remedy"], finding["actions"], managed.conf.read_text()) == (True, [], "hotfix\n")

    managed.set(noop=False, on_drift="report")
    until((managed.etc / "pending").exists)
    managed.set(noop=True)
    until(lambda: len(managed.runs()) == 3)
    managed.drifted()
    managed.agent.process.stop()
    managed.conf.unlink()
    managed.agent.start()

    assert managed.drifted(managed.conf)["cause"].endswith("is missing.")


def test_drift_is_seen_in_a_replaced_folder_and_after_the_queue_overflows(managed, tmp_path):
    managed.start()
    shutil.copytree(managed.etc, tmp_path / "copy")
    (tmp_path / "copy/app.conf").write_text("swapped\n")
    managed.etc.rename(tmp_path / "old")
    (tmp_path / "copy").rename(managed.etc)
    managed.drifted(managed.conf)
    managed.conf.write_text("managed\n")
    managed.drifted()

    noise = [managed.etc / name for name in "ab"]  # the kernel merges an event with the same one before it
    managed.agent.process.send(signal.SIGSTOP)
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 10):
        noise[number % 2].touch()
    managed.conf.write_text("lost in the overflow\n")
    managed.agent.process.send(signal.SIGCONT)

    managed.drifted(managed.conf)


def test_at_the_watch_limit_much_drift_is_seen_as_few_findings_and_one_alert(server, managed, smtp):
    if subprocess.run([*NO_WATCHES, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this needs user namespaces, and unshare from Debian's util-linux")
    managed.etc.mkdir()
    many = [managed.etc / f"{number:04}" for number in range(2100)]
    for path in many:
        path.write_text("managed\n")
    managed.resources += [managed.file(path.name) for path in many]
    managed.start(NO_WATCHES)
    assert "max_user_watches is used up" in server.finding("drift.unwatched", host=managed.agent.name)["cause"]
    address = f"{managed.environment}@example.org"
    route = {"name": managed.environment, "recipients": [address], "environments": [managed.environment]}
    server.api("POST", "alert-routes/", route)

    managed.agent.process.send(signal.SIGSTOP)
    for path in many:
        path.write_text("hotfix\n")
    managed.agent.process.send(signal.SIGCONT)

    def subjects():
        return [mail["Subject"] for mail in smtp.mail_for(address) if "not watched" not in mail["Subject"]]

    assert until(subjects) == [f"[Trimtab] WARNING: 2,100 resources have drifted on {managed.agent.name} (21 findings)"]
    assert (len(managed.findings()), len({each["group"] for each in managed.findings()})) == (21, 1)


def test_drift_waits_for_the_server_and_does_not_end_as_cured_when_the_catalog_drops_it(server, managed, wire):
    managed.push()
    agent = managed.agent = server.agent(
        "--configure", "--allow-plain-http", url=wire.url, environment=managed.environment
    )
    until(managed.runs)
    wire.cut()
    until(lambda: not agent.is_connected())
    managed.conf.write_text("hotfix\n")
    wire.mend()
    finding = managed.drifted(managed.conf)

    del managed.resources[1]
    managed.push()

    managed.drifted()
    assert managed.again(finding)["resolution"] == "The host's catalog no longer has it, so it stays as it is."


@pytest.mark.xdist_group("systemd")
def test_units_packages_and_accounts_are_watched_and_corrected(server, managed, systemd_host):
    host, (unit, package, user, group) = systemd_host, map(unique, ("unit", "package", "user", "group"))
    packages.add_deb(host, package)
    install = f"dpkg --install {packages.DEBS}/{package}_1.0_all.deb"
    host.run(install)
    host.write({f"/etc/systemd/system/{unit}.service": "[Service]\nExecStart=sleep infinity\n"})
    managed.resources = [
        {"type": "package", "name": package},
        {"type": "group", "name": group},
        {"type": "user", "name": user, "shell": "/bin/sh"},
        {"type": "service", "name": unit, "state": "running"},
    ]
    managed.push()
    managed.agent = SimpleNamespace(name=unique("host"))
    options = f"--name {managed.agent.name} --join {server.join_secret(environment=managed.environment)}"
    options += f" --server http://{hosts.GATEWAY}:{server.port} --allow-plain-http --data /var/lib/{unit}"
    with hosts.reaching(host.below, server.port):
        agent = f"{sys.executable} -m trimtab_agent run --configure --http off --dns off {options}"
        host.run(f"systemd-run --unit {unit}-agent {agent}")
        try:
            assert until(managed.runs, "the first run", 120)[0]["state"] == "intentional"
            host.run(f"systemctl stop {unit}; dpkg --purge {package}; usermod -s /bin/bash {user}; groupdel {group}")

            assert managed.drifted(unit, package, user, group)["cause"].endswith("differs from its catalog (state).")

            host.run(install)
            managed.drifted(unit, user, group)
            managed.set(on_drift="correct")
            managed.drifted()
            assert host.succeeds(
                f"systemctl is-active {unit} && getent group {group} && grep ^{user}:.*/sh$ /etc/passwd"
            )
        finally:
            host.run(f"systemctl stop {unit}-agent {unit}")
