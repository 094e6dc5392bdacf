"""`trimtab-agent status`."""

import argparse
import signal
from pathlib import Path

import msgspec

from trimtab_agent.runtime import pulse, status
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.folder import DataFolder


def show(arguments: argparse.Namespace) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    folder = DataFolder(arguments.data)
    current = folder.read(status.FILE, status.Status)
    configuration = _configuration(arguments.data)
    if current is None and configuration is None:
        raise CannotRun(f"No agent has run on {arguments.data}.")
    current = msgspec.structs.replace(current or status.NEVER_RUN, configuration=configuration)
    if not folder.is_owned():
        current = msgspec.structs.replace(current, running=False, connected=False)
    elif pulse.is_overdue(folder):
        current = msgspec.structs.replace(current, stalled=True, connected=False)
    print(msgspec.json.format(msgspec.json.encode(current).decode()) if arguments.json else current.describe())
    return current.exit_status()


def _configuration(data: Path) -> status.ConfigStatus | None:
    """Read afresh, because `apply` and `pause` change it while the daemon is stopped."""
    if not (data / "config").is_dir():
        return None
    from trimtab_agent.config.folder import ConfigData
    from trimtab_agent.config.summary import summarise

    return summarise(ConfigData(data))
