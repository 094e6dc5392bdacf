"""`trimtab export` and `trimtab apply` between two real servers."""

import os
import subprocess

import pytest

from tests.support.fleet import TRIMTAB
from tests.support.settings_files import EVERYTHING, SECRETS


@pytest.mark.both_stacks
def test_an_export_applied_to_an_empty_server_gives_the_same_export(own_server, tmp_path):
    def trimtab(server, *words):
        env = os.environ | SECRETS | {"TRIMTAB_URL": server.url, "TRIMTAB_TOKEN": server.admin_secret}
        done = subprocess.run([TRIMTAB, *words], env=env, cwd=tmp_path, capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    first, second = own_server(), own_server()
    for server in first, second:
        server.start_web()  # and no worker, which would poll the watched systems
    (tmp_path / "typed.yaml").write_text(EVERYTHING + "# Larger than any other route's body.\n" * 20_000)
    assert trimtab(first, "apply", "typed.yaml").endswith("14 added, 1 changed.\n")

    exported = trimtab(first, "export")
    (tmp_path / "exported.yaml").write_text(exported, encoding="utf-16", newline="\r\n")  # as PowerShell's > does
    trimtab(second, "apply", "exported.yaml", "--prune")

    assert trimtab(second, "export") == exported
    assert trimtab(second, "apply", "typed.yaml", "--plan", "--prune") == "Nothing to change.\n"
    assert "hidden" not in exported + first.logs() + second.logs()
