"""Reads a large body in a process of its own.

libyaml cannot be interrupted, and holds the interpreter's lock. In the worker, it could stall every other job.
"""

import os
import resource
import signal
import subprocess
import sys

import msgspec

from apps.puppet.parsing.plain_yaml import Unreadable
from apps.puppet.parsing.report import Report, read_report

LARGEST_READ_IN_PLACE = 128 * 1024  # up to here, reading takes less time than starting a process
MOST_SECONDS = 120
MOST_MEMORY = 2**30
_KEEP_DIFFS = "--keep-diffs"


def read_within_limits(body: bytes, *, keep_diffs: bool) -> Report:
    """Raises Unreadable, or InterruptedError when the server is being stopped."""
    if len(body) <= LARGEST_READ_IN_PLACE:
        return read_report(body, keep_diffs=keep_diffs)
    command = [sys.executable, "-P", "-m", __name__, *([_KEEP_DIFFS] if keep_diffs else [])]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        done = subprocess.run(command, input=body, capture_output=True, env=env, timeout=MOST_SECONDS, check=True)
    except subprocess.TimeoutExpired:
        raise Unreadable(f"Reading it took more than {MOST_SECONDS} s.") from None
    except subprocess.CalledProcessError as error:
        if -error.returncode in (signal.SIGTERM, signal.SIGINT):
            raise InterruptedError from None
        raise Unreadable(f"The process that read it ended with status {error.returncode}.") from None
    answer = msgspec.json.decode(done.stdout, type=Report | str)
    if isinstance(answer, str):
        raise Unreadable(answer)
    return answer


def _answer() -> Report | str:
    try:
        return read_report(sys.stdin.buffer.read(), keep_diffs=_KEEP_DIFFS in sys.argv)
    except Unreadable as reason:
        return str(reason)
    except MemoryError:
        return f"Reading it took more than {MOST_MEMORY // 2**20} MiB of memory."


def _limit(what: int, most: int) -> None:
    hard = resource.getrlimit(what)[1]
    resource.setrlimit(what, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))


if __name__ == "__main__":
    _limit(resource.RLIMIT_AS, MOST_MEMORY)
    _limit(resource.RLIMIT_CPU, MOST_SECONDS)  # in case the worker is killed, and cannot end this
    _limit(resource.RLIMIT_CORE, 0)
    sys.stdout.buffer.write(msgspec.json.encode(_answer()))
