"""The words for the agent's own trouble, which the server reports as `agent.impaired`."""

import errno
import os
import resource
from pathlib import Path

from trimtab_agent.shared.services import Impairment
from trimtab_agent.shared.text import clip_output

DATA_FOLDER, OPEN_FILES, CHECKS = "data folder", "open files", "checks"
OUT_OF_FILES = (errno.EMFILE, errno.ENFILE)
_MEANWHILE = "A check that it cannot run keeps its last result for a short while, and then no longer passes."

OVERLOADED = Impairment(
    CHECKS,
    f"The agent cannot run its checks on time. {_MEANWHILE}",
    "If many probes hang, mend what they probe, shorten their Timeout, or raise the agent's LimitNOFILE, so that more "
    "can wait at once. If the host is short of processor time, lengthen their Interval.",
)


def file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def out_of_files() -> Impairment:
    return Impairment(
        OPEN_FILES,
        f"The agent cannot open another file or connection; its limit is {file_limit():,}. {_MEANWHILE}",
        "Look for a client that holds many connections to the agent's API, or raise the agent's LimitNOFILE.",
    )


def host_refuses(number: int) -> Impairment:
    return Impairment(
        CHECKS,
        f"The host refuses the agent what a probe needs: {os.strerror(number)}. {_MEANWHILE}",
        "Look at the host's free memory, its limit on processes, and its free local ports.",
    )


def probe_broke(error: Exception) -> Impairment:
    return Impairment(
        CHECKS,
        f"A probe ends in {type(error).__name__} inside the agent. {_MEANWHILE}",
        "`trimtab-agent status` shows whose check has no result. Register it again, and report this as a bug.",
    )


def unwritable(folder: Path, error: OSError) -> Impairment:
    if error.errno in OUT_OF_FILES:
        return out_of_files()
    return Impairment(
        DATA_FOLDER,
        clip_output(
            f"The agent cannot write to {folder}: {error.strerror}. Checks and discovery go on, but registrations are "
            "refused, and a restart would lose what has changed since."
        ),
        "Free some space there, or make the folder writable. The agent goes on by itself.",
    )
