"""Notes a run's start and end, so that one which is killed is still reported. Write to it under RUN_LOCK."""

import contextlib
import time
from uuid import UUID

import msgspec

from trimtab_agent.config.folder import ConfigData
from trimtab_agent.config.outbox import Outbox
from trimtab_agent.config.report import report_of
from trimtab_agent.config.result import Result
from trimtab_agent.runtime.status import LastRun
from trimtab_agent.shared import wire
from trimtab_agent.shared.runs import PARTIAL_TRIGGERS
from trimtab_agent.shared.text import clip_output

RUNNING = "running.json"
LAST_RUN = "last-run.json"
KILLED = "The run's process ended without a report, so some resources may not have been applied."


class _Running(msgspec.Struct):
    id: UUID
    result: Result


def note_progress(folder: ConfigData, run_id: UUID, result: Result) -> None:
    with contextlib.suppress(OSError):  # a full disk is no reason to leave the host adrift
        folder.write(RUNNING, _Running(run_id, result))


def note_end(folder: ConfigData, run_id: UUID, result: Result) -> None:
    """Queues its report. Raises OSError when that cannot be stored."""
    try:
        Outbox(folder).add(report_of(result, run_id, wire.MAX_MESSAGE_BYTES))
    finally:
        note_unreported_end(folder, run_id, result)


def note_unreported_end(folder: ConfigData, run_id: UUID, result: Result) -> None:
    if not (result.paused or result.trigger in PARTIAL_TRIGGERS):
        last = LastRun(
            id=run_id,
            finished=result.finished,
            state=result.state,
            counts=result.counts,
            noop=result.noop,
            cached_since=result.cached_since,
            error=clip_output(result.error),
        )
        with contextlib.suppress(OSError):
            folder.write(LAST_RUN, last)
    folder.forget(RUNNING)


def has_open_run(folder: ConfigData) -> bool:
    return (folder.path / RUNNING).exists()


def close_killed_run(folder: ConfigData) -> None:
    """With the lock in hand, a run that is still noted as running is dead."""
    if running := folder.recall(RUNNING, _Running):
        running.result.error, running.result.finished = KILLED, time.time()
        with contextlib.suppress(OSError):
            note_end(folder, running.id, running.result)
    folder.forget(RUNNING)


def last_run(folder: ConfigData) -> LastRun | None:
    return folder.recall(LAST_RUN, LastRun)
