"""Consul itself says which service files are plain."""

import subprocess

from tests.support.programs import peer_program
from tests.support.service_files import READ_BY_CONSUL


def test_consul_takes_every_file_that_is_said_to_be_plain(tmp_path):
    (tmp_path / "agent.hcl").write_text(f'data_dir = "{tmp_path}"\nbind_addr = "127.0.0.1"')
    for number, (suffix, text, _) in enumerate(READ_BY_CONSUL):
        (tmp_path / f"{number}.{suffix}").write_text(text)

    done = subprocess.run([peer_program("consul"), "validate", tmp_path], capture_output=True, text=True, timeout=60)

    assert done.returncode == 0, done.stdout + done.stderr
