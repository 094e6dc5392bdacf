"""Starts a run as a process of its own, and answers for it if it dies."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import time
from enum import Enum
from uuid import UUID, uuid4

import msgspec

from trimtab_agent.config import journal, memory
from trimtab_agent.config.folder import RUN_LOCK, ConfigData
from trimtab_agent.config.result import Result
from trimtab_agent.shared.runs import ConfigOrders

log = logging.getLogger(__name__)
SECONDS_TO_STOP = 3.0
_SECRET_VARIABLES = ("TRIMTAB_JOIN", "TRIMTAB_SERVICE_TOKEN", "TRIMTAB_DNS_TOKEN")
_TO_REPEAT = (os.EX_UNAVAILABLE, os.EX_TEMPFAIL)  # the server was away; it was paused


class PartEnding(Enum):
    APPLIED = "applied"  # or, in noop, previewed
    FAILED = "failed"
    NOT_NOW = "not now"  # the host is paused, or has another catalog by now; a full run follows either


_PART_ENDINGS = {os.EX_OK: PartEnding.APPLIED, os.EX_DATAERR: PartEnding.FAILED, os.EX_TEMPFAIL: PartEnding.NOT_NOW}


def lost_run(folder: ConfigData, trigger: str, orders: ConfigOrders | None, error: str) -> Result:
    """For a run that cannot speak for itself."""
    assigned = memory.last_assignment(folder)
    order = orders.run if orders else assigned.order  # so that a rollout knows its run, whatever this host's clock says
    return Result(trigger=trigger, environment=assigned.environment, order=order, error=error)


async def run_in_child(folder: ConfigData, trigger: str, module: str = "reported_run") -> bool:
    """Returns whether the run is to be repeated. Raises CannotRun or OSError if its death cannot be noted."""
    run_id, lost = uuid4(), lost_run(folder, trigger, memory.orders(folder), journal.KILLED)
    try:
        status, _ = await run_module(module, str(folder.data.path), str(run_id), trigger)
    except OSError as error:
        status, lost.error = (
            os.EX_OSERR,
            f"The run's process could not be started with {sys.executable}: {error.strerror}.",
        )
    if status not in (os.EX_OK, *_TO_REPEAT):
        log.error("The run's process ended with status %d.", status)
        await _report_death(folder, run_id, lost)
    if (last := journal.last_run(folder)) and last.id == run_id:
        log.log(logging.ERROR if last.state == "failed" else logging.INFO, "Run (%s): %s", trigger, last.describe())
    return status in _TO_REPEAT


async def run_part_in_child(folder: ConfigData, part: memory.Part) -> PartEnding:
    """It waits for a run that is under way. Raises CannotRun or OSError if it cannot start, or its death be noted."""
    run_id = uuid4()
    status, _ = await run_module("partial_run", str(folder.data.path), str(run_id), given=msgspec.json.encode(part))
    if status not in _PART_ENDINGS:
        log.error("The run's process ended with status %d.", status)
        await _report_death(folder, run_id, lost_run(folder, part.trigger, None, journal.KILLED))
    ending = _PART_ENDINGS.get(status, PartEnding.FAILED)
    log.info("Partial run (%s): %s", part.trigger, ending.value)
    return ending


async def run_module(name: str, *arguments: str, given: bytes | None = None) -> tuple[int, bytes]:
    """A module of this package. Returns its exit status and, if it was given input, its output."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", f"trimtab_agent.config.{name}", *arguments),
        stdin=asyncio.subprocess.DEVNULL if given is None else asyncio.subprocess.PIPE,
        stdout=None if given is None else asyncio.subprocess.PIPE,
        env={name: value for name, value in os.environ.items() if name not in _SECRET_VARIABLES},
        start_new_session=True,
    )
    try:
        output, _ = await process.communicate(given)
        return await process.wait(), output or b""
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                await asyncio.wait_for(process.wait(), SECONDS_TO_STOP)
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


async def _report_death(folder: ConfigData, run_id: UUID, lost: Result) -> None:
    """The journal knows more of it, unless it died before its first entry."""
    last = journal.last_run(folder)
    while not (last and last.id == run_id):
        with folder.locked_if_free(RUN_LOCK) as held:
            if held:
                journal.close_killed_run(folder)
                if not ((last := journal.last_run(folder)) and last.id == run_id):
                    lost.finished = time.time()
                    journal.note_end(folder, run_id, lost)
                return
        await asyncio.sleep(0.1)
        last = journal.last_run(folder)
