"""`trimtab-agent backups` and `restore`."""

import argparse
import os
import signal
from pathlib import Path

from trimtab_agent.cli import say_waiting
from trimtab_agent.config import pauses
from trimtab_agent.config.engine.backups import list_backups, restore
from trimtab_agent.config.engine.secret_traces import note_restore
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.folder import RUN_LOCK, ConfigData
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.status import aligned, describe_moment
from trimtab_agent.shared.text import one_line


def show(arguments: argparse.Namespace) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    backups = list_backups(_folder(arguments.data).backups, arguments.path and _absolute(arguments.path))
    rows = [(each.id, describe_moment(each.kept_at), str(each.size), one_line(each.path)) for each in backups]
    print("\n".join(aligned([("BACKUP", "KEPT", "BYTES", "PATH"), *rows])) if rows else "No backups.")


def put_back(arguments: argparse.Namespace) -> None:
    folder = _folder(arguments.data)
    with folder.locked(RUN_LOCK, say_waiting):
        try:
            for records in (folder.records, folder.local_records):
                note_restore(records, _absolute(arguments.path))
            backup = restore(folder.backups, _absolute(arguments.path), arguments.backup)
        except (Failed, OSError) as error:
            raise CannotRun(one_line(str(error))) from None
    print(f"Restored {one_line(backup.path)} as it was until {describe_moment(backup.kept_at)}.")
    if not pauses.current(folder):
        print("If it is still managed, the next run will change it again. `trimtab-agent pause` holds runs off.")


def _folder(data: Path) -> ConfigData:
    folder = ConfigData(data)
    if not os.access(folder.backups, os.R_OK):
        raise CannotRun(f"No configuration run has used {data}, or this user may not read it.")
    return folder


def _absolute(path: Path) -> str:
    return os.path.normpath(path.absolute())  # not resolved: a backup goes by the path that the manifest gave
