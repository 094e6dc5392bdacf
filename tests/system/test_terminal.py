"""The trimtab command as a process, against a real server and agent."""

import contextlib
import os
import pty
import socket
import subprocess

from tests.support.fleet import TRIMTAB, unique


def on_a_terminal(command, env):
    screen, device = pty.openpty()
    with subprocess.Popen(command, env=env, stdout=device) as process, os.fdopen(screen, "rb", buffering=0) as reader:
        os.close(device)
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal says that the program has left
            while chunk := reader.read(4096):
                shown += chunk
    return process.returncode, shown.decode()


def test_a_zombie_is_seen_and_acknowledged_from_a_terminal(server):
    agent, name = server.new_agent(), unique("billing")
    (agent.config / "billing.hcl").write_text(f'service {{ name = "{name}" }}')
    agent.start()
    finding = server.finding("service.zombie", host=agent.name)
    env = {"TRIMTAB_URL": server.url, "TRIMTAB_TOKEN": server.admin_secret}

    status, shown = on_a_terminal([TRIMTAB, "status", "--host", agent.name], env)
    assert (status, shown.startswith("\x1b[1;31mCRITICAL")) == (2, True)
    assert " ".join(finding["remedy"].split()[:4]) in shown

    subprocess.run([TRIMTAB, "ack", str(finding["id"])], env=env, check=True)
    piped = subprocess.check_output([TRIMTAB, "host", agent.name], env=env | {"PYTHONIOENCODING": "ascii"}, text=True)
    assert (f"{name} zombie" in piped, "acknowledged by" in piped, "\x1b" in piped) == (True, True, False)


def test_status_cannot_tell_when_the_server_hangs():
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        env = {"TRIMTAB_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}", "TRIMTAB_TOKEN": "token"}
        done = subprocess.run([TRIMTAB, "status", "--timeout", "1"], env=env, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (3, "")
    assert done.stdout.startswith("UNKNOWN: Cannot tell what is wrong. Cannot reach")
