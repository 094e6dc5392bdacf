"""Running what scripts/test-clients has installed."""

import os
import signal
import subprocess
from pathlib import Path

from tests.support.programs import running

PREFIX = Path(os.environ.get("TRIMTAB_TEST_CLIENTS", "/opt/trimtab-clients"))
BIN, FILES = PREFIX / "bin", Path(__file__).parent / "files"


def _environment(home, more):
    common = {"HOME": str(home), "LANG": "C.UTF-8", "PATH": f"{BIN}:/usr/bin:/bin", "CHECKPOINT_DISABLE": "1"}
    return common | (more or {})


def run(home, name, *arguments, env=None, status=0):
    """Returns its output."""
    options = {"cwd": home, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 300}
    done = subprocess.run([BIN / name, *arguments], env=_environment(home, env), **options)
    assert done.returncode == status, done.stdout[-3000:] + done.stderr
    return done.stdout


def daemon(home, log, name, *arguments, env=None):
    """As nobody, so that it can change nothing on this machine. SIGINT is an orderly end for each of them."""
    options = {"cwd": home, "user": "nobody", "group": "nogroup", "extra_groups": []}
    return running([BIN / name, *arguments], log, _environment(home, env), ended_by=signal.SIGINT, **options)
