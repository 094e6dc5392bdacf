"""The type service, against real systemd."""

import pytest

from tests.support.fleet import unique

pytestmark = pytest.mark.xdist_group("systemd")
UNITS = "/etc/systemd/system"
INSTALL = "[Install]\nWantedBy=multi-user.target\n"
GATE = {"type": "command", "name": "gate", "run": "false", "unless": "false"}


class Daemon:
    """A unit that notes each start and reload."""

    def __init__(self, host):
        self.host, self.name = host, unique("daemon")
        self.path, self.log = f"{UNITS}/{self.name}.service", f"/run/{self.name}.log"
        self.text = (
            f"[Service]\nExecStart=/bin/sh -c 'echo start$WORD >>{self.log}; exec sleep 1d'\n"
            f"ExecReload=/bin/sh -c 'echo reload >>{self.log}'\n"
        )

    def install(self, text=None, start=False):
        self.host.write({self.path: text or self.text + INSTALL})
        if start:
            self.systemctl("start")

    def systemctl(self, verb):
        return self.host.run(f"systemctl {verb} {self.name}")

    def service(self, **keys):
        return {"type": "service", "name": self.name, **keys}

    def unit_file(self, text=None):
        return {"type": "file", "path": self.path, "content": text or self.text + INSTALL}

    def setting(self, content, suffix="conf"):
        return {"type": "file", "path": f"/etc/{self.name}.{suffix}", "content": content}

    def history(self):
        return self.host.run(f"cat {self.log}").split()


@pytest.fixture
def site(systemd_host):
    return systemd_host.site()


@pytest.fixture
def daemon(systemd_host):
    return Daemon(systemd_host)


def test_a_new_unit_is_previewed_and_then_started_once(site, daemon):
    resources = daemon.unit_file(), daemon.service(state="running", enabled=True, on_change=daemon.path)
    assert site.apply(*resources, noop=True) == ["pending ensure intentional", "pending state intentional"]
    assert site.apply(*resources) == ["ensure intentional", "state intentional", "enabled intentional"]
    assert site.apply(*resources) == []
    assert (daemon.history(), daemon.systemctl("is-enabled")) == (["start"], "enabled")


def test_each_change_has_its_label(site, daemon):
    daemon.install(start=True)
    assert site.apply(daemon.service(state="running")) == []
    assert site.apply(daemon.service(state="running", enabled=True)) == ["enabled adopted"]
    daemon.systemctl("disable --now")
    on, off = daemon.service(state="running", enabled=True), daemon.service(ensure="absent")
    assert site.apply(on, noop=True) == ["pending state corrective", "pending enabled corrective"]
    assert site.apply(off) == []  # the hand edit equals the new manifest
    daemon.systemctl("enable --now")
    assert site.apply(off) == ["state corrective", "enabled corrective"]
    daemon.host.run(f"systemctl start {daemon.name}; systemctl kill -s KILL {daemon.name}")
    assert site.apply(on) == ["state both", "enabled intentional"]
    site.lose_records()
    assert site.apply(off, warns=True) == ["state unknown", "enabled unknown"]


def test_two_changes_reload_once_and_a_new_drop_in_restarts(site, daemon):
    daemon.install(start=True)
    files = [daemon.setting("1"), daemon.setting("1", "more")]
    service = daemon.service(reload=True, on_change=[each["path"] for each in files])
    assert site.apply(*files, service)[2:] == ["reload action"]
    folder = {"type": "directory", "path": f"{daemon.path}.d"}
    drop_in = {"type": "file", "path": f"{daemon.path}.d/word.conf", "content": "[Service]\nEnvironment=WORD=ed\n"}
    service["on_change"].append(drop_in["path"])
    assert site.apply(*files, folder, drop_in, service)[2:] == ["restart action"]
    assert daemon.history() == ["start", "reload", "started"]


def test_a_restart_is_still_owed_after_a_failed_run_and_a_killed_one(site, daemon):
    daemon.install(start=True)
    unit = daemon.unit_file(f"{daemon.text}Environment=WORD=ed\n")
    service = daemon.service(state="running", reload=True, on_change=daemon.path)
    assert site.start(unit, GATE | {"run": "kill -KILL $PPID"}, service)[0] == -9
    assert site.apply(unit, GATE, service | {"requires": "gate"})[1:] == ["skipped state"]
    assert site.apply(unit, service) == ["restart action"]
    assert site.apply(unit, service) == []
    assert daemon.history() == ["start", "started"]


def test_a_change_does_not_start_a_unit_whose_state_is_not_managed(site, daemon):
    daemon.install()
    setting = daemon.setting("1")
    assert site.apply(setting, daemon.service(on_change=setting["path"])) == ["ensure intentional"]
    daemon.systemctl("start")
    assert site.apply(setting, daemon.service(on_change=setting["path"])) == []


@pytest.mark.parametrize("more", ["Restart=always\n", "Type=notify\n"])
def test_a_unit_that_dies_at_once_fails_and_quotes_its_journal(site, daemon, more):
    unit = daemon.unit_file(f"[Service]\nExecStart=/bin/sh -c 'echo the port is taken; exit 3'\n{more}")
    assert site.apply(unit, daemon.service(state="running")) == ["ensure intentional", "failed state intentional"]
    assert "the port is taken" in site.message
    assert site.apply(daemon.unit_file(), daemon.service(state="running")) == [
        "content intentional",
        "state intentional",
    ]


def test_a_failed_reload_is_tried_again(site, daemon):
    daemon.install(f"{daemon.text}ExecReload=/bin/grep good /etc/{daemon.name}.conf\n", start=True)
    setting = daemon.setting("bad")
    resources = setting, daemon.service(reload=True, on_change=setting["path"], sensitive=True)
    assert site.apply(*resources) == ["ensure intentional", "failed reload action"]
    assert site.apply(*resources) == ["failed reload action"]
    assert site.message == "systemctl exited with 1."


def test_a_missing_or_masked_unit_counts_as_stopped_and_cannot_be_started(site, daemon):
    assert site.apply(daemon.service(state="running")) == ["failed state intentional"]
    assert f"There is no unit {daemon.name}.service" in site.message
    assert site.apply(daemon.service(ensure="absent")) == []
    daemon.systemctl("mask")
    assert site.apply(daemon.service(ensure="absent")) == []
    assert site.apply(daemon.service(state="running"), noop=True) == ["failed state intentional"]
    assert f"systemctl unmask {daemon.name}.service" in site.message


def test_a_static_unit_is_enabled_only_if_another_starts_it(site, daemon):
    daemon.install(daemon.text)
    journal = {"type": "service", "name": "systemd-journald.service", "state": "running", "enabled": True}
    assert site.apply(journal, daemon.service(enabled=True)) == ["failed enabled adopted"]
    assert "is static, and nothing starts it at boot" in site.message
