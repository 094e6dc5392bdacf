"""The command, against the stand-in."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from tests.support.openstack_stand_in import SECRET, StandInCloud
from trimtab_agent import cli
from trimtab_agent.cli import check_openstack

HOSTILE = "-h \x1b[2J\n$(echo run)'\"\u202e"


@pytest.fixture
def cloud():
    with StandInCloud() as cloud:
        yield cloud


@pytest.fixture
def clouds_yaml(cloud, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)
    path = tmp_path / "clouds.yaml"
    entry = {"auth_type": "v3applicationcredential", "auth": cloud.credential}
    path.write_text(yaml.safe_dump({"clouds": {"test": entry}}))
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(path))
    return path


@pytest.fixture
def check(clouds_yaml, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["trimtab-agent", "check-openstack", *arguments])
        status, printed = cli.main(), capsys.readouterr()
        assert SECRET not in printed.out + printed.err
        return status, printed.out

    return run


def test_a_sound_cloud_is_clean_as_far_as_the_api_shows(cloud, check):
    cloud.boot("h00")

    status, text = check("--cloud", "test")

    assert (status, text[:6]) == (0, "Clean:")
    assert "archived servers" in text
    assert {method for method, path in cloud.calls if "identity" not in path} == {"GET"}


def test_the_report_leads_with_the_idle_capacity_and_then_the_cause(cloud, check):
    cloud.incident()

    status, text = check("--cloud", "test")

    assert status == 2
    assert text.startswith("Nova shuns 9 of 12 hosts through no fault of theirs. They hold 75% of the cloud's memory")
    assert text.index("image.failing") < text.index("hypervisor.sidelined")
    assert "    openstack --os-cloud=test image set --deactivate bad\n" in text


def test_commands_do_not_name_a_credential_that_only_reads(cloud, check):
    cloud.access_rules = [{"service": "compute", "method": "GET", "path": "/v2.1/**"}]
    cloud.incident()

    _, text = check("--cloud", "test")

    assert "--os-cloud=test" not in text
    assert "    openstack --os-cloud=ADMIN_CLOUD image set --deactivate bad\n" in text
    assert "replace ADMIN_CLOUD" in text


def test_the_variables_serve_in_place_of_a_file(cloud, check, monkeypatch):
    for name, value in {"auth_type": "v3applicationcredential", **cloud.credential}.items():
        monkeypatch.setenv(f"OS_{name.upper()}", value)

    assert check()[0] == 0


def test_json_ends_with_what_was_not_seen(cloud, check):
    cloud.down, cloud.microversion = {"h00"}, (2, 60)

    status, text = check("--cloud", "test", "--json")

    report = json.loads(text)
    assert (status, report["coverage"]) == (2, "partial")
    assert [each["kind"] for each in report["findings"]] == ["agent.silent", "source.unobserved"]


def test_a_read_that_runs_out_of_time_says_how_far_it_came(cloud, check):
    for _ in range(5000):
        cloud.boot("h00")

    status, text = check("--cloud", "test", "--time-limit", "1s")

    assert (status, text[:15]) == (3, "Could not tell:")
    assert "--time-limit" in text


def test_names_cannot_disturb_a_terminal_or_a_shell(cloud, check):
    cloud.hosts[0], cloud.hosts[11] = HOSTILE, f"{HOSTILE}2"
    cloud.incident(image=HOSTILE, project=HOSTILE)
    cloud.boot(cloud.hosts[11], status="BUILD", name=HOSTILE)
    cloud.down = {cloud.hosts[11]}
    cloud.wait(hours=1)

    _, text = check("--cloud", "test")
    findings = json.loads(check("--cloud", "test", "--json")[1])["findings"]

    def words(kind):
        command = next(each["command"] for each in findings if each["kind"] == kind)
        script = f"openstack() {{ printf '%s\\0' \"$@\"; }}; {command}"
        return subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode().split("\0")[:-1]

    assert text.replace("\n", "").isprintable()
    assert words("image.failing")[-2:] == ["--", HOSTILE]
    assert words("agent.silent")[-3:] == ["--", f"{HOSTILE}2", "nova-compute"]
    assert f"--host={HOSTILE}" in words("hypervisor.sidelined")


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (lambda text: text.replace("test:", "other:"), "Cloud test was not found"),
        (lambda text: text.replace(SECRET, f"{SECRET}: x: y"), "not valid YAML"),
        (lambda text: text.replace(SECRET, "wrong"), "Keystone refused the credential"),
        (lambda text: text.replace("auth_url", "auth_uri"), "auth_url"),
        (lambda text: text.replace("v3applicationcredential", "v3app"), "v3app"),
        (lambda text: text.replace("auth_type: v3applicationcredential", ""), "needs auth_type"),
        (lambda text: text.replace("http://", ""), "must begin with https://"),
        (lambda text: text + "    region_name: Elsewhere\n", "no endpoint of Nova for this region"),
        (lambda text: "- test\n", "clouds.yaml"),
    ],
)
def test_a_faulty_file_is_explained(check, clouds_yaml, edit, why):
    clouds_yaml.write_text(edit(clouds_yaml.read_text()))

    status, text = check("--cloud", "test")

    assert status == 3
    assert why in text


def test_a_file_saved_on_windows_is_read(check, clouds_yaml):
    clouds_yaml.write_text(clouds_yaml.read_text(), encoding="utf-8-sig", newline="\r\n")

    assert check("--cloud", "test")[0] == 0


def test_a_wrong_call_does_not_read_as_a_finding(check):
    assert check("--clod", "test")[0] == 3


def test_without_the_extra_it_says_what_to_install(check, monkeypatch):
    monkeypatch.setattr(check_openstack, "find_spec", lambda name: None)

    status, text = check("--cloud", "test")

    assert status == 3
    assert "agent[openstack]" in text


def test_openstacks_libraries_are_imported_only_to_read_a_cloud():
    script = (
        "import sys, trimtab_agent.cli.run, trimtab_agent.cli.check_consul, trimtab_agent.cli.check_openstack;"
        "print({'openstack', 'keystoneauth1', 'requests'} & sys.modules.keys())"
    )

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
