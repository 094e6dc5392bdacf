"""A tiny run of the load generator, so that it keeps up with the protocol."""

import subprocess
import sys

from tests.support.nginx import nginx_program


def test_a_small_fleet_ends_in_sync_after_a_restart(pytestconfig):
    nginx_program()
    fleet = "--agents 10 --names 10 --changes 3 --run-interval 10 --heartbeat 1"
    course = "--warm-up 0 --seconds 1 --page-rounds 1 --down 0 --popular-changes 1 --web-only --no-targets"
    command = [sys.executable, "-m", "benchmarks.fleet", *fleet.split(), *course.split(), "--workers", "2", "--proxy"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "| Instances that differ between agents and catalog | 0 of 60 |" in done.stdout
