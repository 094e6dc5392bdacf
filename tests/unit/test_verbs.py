"""What the verbs that call a server load, and which verbs each package has."""

import re
import subprocess
import sys

import pytest

from project.commands import server
from trimtab_agent.terminal import SERVER_VERBS
from trimtab_agent.terminal.verbs import VERBS


def loaded_by(verbs):
    modules = ", ".join(["project.cli", *(f"trimtab_agent.terminal.{verb.replace('-', '_')}" for verb in verbs)])
    names = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    return {name.partition(".")[0] for name in names.split()}


def test_no_verb_that_calls_a_server_loads_django_or_aiohttp():
    assert loaded_by(VERBS) & {"django", "aiohttp", "apps", "trimtab_agent"} == {"trimtab_agent"}


def test_the_verbs_of_a_night_load_no_manifest_machinery():
    assert not loaded_by(["status", "host", "ack", "cure", "silence", "maintenance", "env"]) & {
        "jinja2",
        "yaml",
        "asyncio",
    }


def test_the_agents_package_knows_each_verb_that_it_lacks(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["trimtab", "--help"])
    with pytest.raises(SystemExit):
        server.main()

    assert set(re.findall(r"^    ([a-z-]+)", capsys.readouterr().out, re.MULTILINE)) == {*VERBS, *SERVER_VERBS}
