"""A run against the server from lock to report. `apply` calls it, and the daemon starts it as a process."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from uuid import UUID

from trimtab_agent.config import journal, service_files, upgrade
from trimtab_agent.config.client import Client, client_for
from trimtab_agent.config.folder import OUTBOX_LOCK, RUN_LOCK, ConfigData
from trimtab_agent.config.outbox import SECONDS_TO_SEND, Outbox, is_unreadable
from trimtab_agent.config.report import report_of
from trimtab_agent.config.result import Result
from trimtab_agent.config.server_run import ServerRun
from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.shared import wire


def run(folder: ConfigData, run_id: UUID, trigger: str, preview: bool, on_wait: Callable[[], None]) -> Result:
    client, launch = client_for(folder)
    folder.create()
    is_stored = True
    with folder.locked(RUN_LOCK, on_wait):
        journal.close_killed_run(folder)
        attempt = ServerRun(folder, client, run_id, trigger, preview)
        attempt.carry_out(launch.hint)
        result = attempt.result
        upgrade.after_run(folder, result)
        if not attempt.is_worth_reporting:
            journal.note_unreported_end(folder, run_id, result)
            return result
        try:
            journal.note_end(folder, run_id, result)
        except OSError:
            is_stored = False
    if not result.outage:
        if launch.configure:
            service_files.wait_until_loaded(folder)
        try:
            _deliver(folder, client)
            if not is_stored:
                client.post("run", report_of(result, run_id, wire.MAX_MESSAGE_BYTES), wire.Message, SECONDS_TO_SEND)
        except (Unreachable, OSError) as error:
            result.warnings.append(f"The report has not been delivered: {error}")
        client.hang_up()
    return result


def _deliver(folder: ConfigData, client: Client) -> None:
    outbox = Outbox(folder)
    with folder.locked(OUTBOX_LOCK):
        for name, report in outbox.waiting():
            try:
                client.post("run", report, wire.Message, SECONDS_TO_SEND)
                outbox.remove(name)
            except Unreachable as error:
                if not is_unreadable(error):
                    raise
                outbox.refused(name, report)


def _run_for_daemon(data: str, run_id: str, trigger: str) -> int:
    result = run(ConfigData(Path(data)), UUID(run_id), trigger, preview=False, on_wait=lambda: None)
    if result.outage:
        return os.EX_UNAVAILABLE
    return os.EX_TEMPFAIL if result.paused else os.EX_OK


if __name__ == "__main__":
    sys.exit(_run_for_daemon(*sys.argv[1:]))
