"""`trimtab-agent enc` against a real server. test_puppet.py has Puppet itself call it."""

import json
import subprocess

import pytest

from tests.support.fleet import AGENT, unique


@pytest.fixture
def enc(server, wire, tmp_path):
    token = server.api("POST", "tokens/", {"puppet": "enc"})["secret"]

    def run(certname, *arguments, **env):
        env = {"TRIMTAB_URL": wire.url, "TRIMTAB_TOKEN": token, "HOME": str(tmp_path), **env}
        return subprocess.run([AGENT, "enc", *arguments, certname], env=env, capture_output=True, text=True)

    return run


def test_an_outage_gives_the_last_good_answer_and_the_server_hears_of_it_afterwards(server, wire, enc, tmp_path):
    node = unique("node")
    server.api("POST", "puppet/classes/", {"host": node, "classes": ["ntp"], "parameters": {"mode": "0644"}})
    good = enc(node)
    assert json.loads(good.stdout) == {"classes": {"ntp": {}}, "parameters": {"mode": "0644"}}
    assert (tmp_path / ".cache/trimtab-enc" / node).stat().st_mode & 0o077 == 0

    wire.cut()
    cached, never_seen = enc(node), enc(unique("node"))
    assert (cached.returncode, cached.stdout, "Giving the answer of 20" in cached.stderr) == (0, good.stdout, True)
    assert (never_seen.returncode, never_seen.stdout) == (1, "")

    wire.mend()
    enc(node), enc(node)
    (entry,) = server.rows("audit", q=f"enc.cache-used {node}")
    assert (entry["detail"]["uses"], entry["detail"]["was_current"]) == (1, True)


def test_a_refusal_fails_and_a_node_that_lost_its_classes_loses_its_cached_answer(server, wire, enc, target):
    node = unique("node")
    given = server.api("POST", "puppet/classes/", {"host": node, "classes": ["ntp"]})
    good = enc(node).stdout
    target.text = b"{}"
    assert enc(node, TRIMTAB_URL=target.url).stdout == good

    wrong_token = enc(node, TRIMTAB_TOKEN="wrong")
    server.api("DELETE", f"puppet/classes/{given['id']}/")
    unclassified = enc(node)
    wire.cut()
    assert [(each.returncode, each.stdout) for each in (wrong_token, unclassified, enc(node))] == [(1, "")] * 3
    assert f"Nothing classifies {node}" in unclassified.stderr


def test_settings_come_from_a_file_and_a_bad_line_is_named_without_being_shown(server, enc, tmp_path):
    node, file = unique("node"), tmp_path / "enc.env"
    server.api("POST", "puppet/classes/", {"host": node, "classes": ["ntp"]})
    file.write_bytes(f'\ufeff# Trimtab\r\n\r\nexport TRIMTAB_TOKEN="{server.admin_secret}"\r\n'.encode())
    assert "ntp" in enc(node, "--env-file", file, TRIMTAB_TOKEN="").stdout

    file.write_text("\nhunter2\n")
    assert enc(node, "--env-file", file).stderr == f"trimtab-agent: Line 2 of {file} is not TRIMTAB_NAME=VALUE.\n"
