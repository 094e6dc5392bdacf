"""What a command leaves running in the background."""

import configparser
import os
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import until

UNIT = Path(__file__).parents[2] / "deploy/systemd/trimtab-agent.service"
SITE = """
resources:
  - type: command
    name: start worker
    cwd: FOLDER
    run: "nohup sh -c 'readlink /proc/$$/fd/2 > pipe; read go < gate; seq 200000 && seq 9 >&2 && touch lived' &"
    creates: FOLDER/pipe
"""


def readers_of(pipe):
    return subprocess.run(["find", *Path("/proc").glob("[0-9]*/fd/0"), "-lname", pipe], capture_output=True).stdout


def test_it_outlives_the_run_however_much_it_writes_and_leaves_nothing_behind(tmp_path):
    os.mkfifo(tmp_path / "gate")
    (tmp_path / "site.yaml").write_text(SITE.replace("FOLDER", str(tmp_path)))
    apply = [sys.executable, "-m", "trimtab_agent", "apply", tmp_path / "site.yaml", "--data", tmp_path / "data"]
    subprocess.run(apply, check=True, capture_output=True, timeout=60)
    pipe = until(lambda: (tmp_path / "pipe").exists() and (tmp_path / "pipe").read_text().strip()).replace("[", r"\[")
    assert readers_of(pipe)

    (tmp_path / "gate").write_text("go\n")

    until((tmp_path / "lived").exists)
    until(lambda: not readers_of(pipe))


def test_the_shipped_unit_has_systemd_stop_only_the_agent():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(UNIT)

    assert (unit["Service"]["KillMode"], unit["Service"]["OOMPolicy"]) == ("process", "continue")
