"""Restarts the daemon after a run that installed another agent or restarted its unit. See docs/upgrading-agents.md.

The run tries the new install and leaves a request. The daemon acts on it once the server has the run's report.
"""

import asyncio
import logging
import subprocess

import msgspec

from trimtab_agent.config.folder import RUN_LOCK, ConfigData
from trimtab_agent.config.outbox import Outbox
from trimtab_agent.config.result import Result
from trimtab_agent.config.schedule import START
from trimtab_agent.runtime import launch as launches
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.restart import Program, stamp_of
from trimtab_agent.shared.text import one_line

log = logging.getLogger(__name__)
REQUEST = "restart.json"
SECONDS_TO_CHECK = 60
SECONDS_FOR_SYSTEMD = 30.0
POLL_SECONDS = 0.25
LONGEST_QUOTE = 500
RESTART_LOOP = (
    "The agent has just restarted, and its first run calls for another restart, which is put off to avoid a loop. "
    "Give the command that installs the agent, or that triggers its service, a guard that holds afterwards."
)


class Request(msgspec.Struct, frozen=True):
    start: int  # which start of the daemon is to end
    stamp: str  # of the install that passed the check
    unit: str  # for systemd to restart; with none, the daemon replaces itself
    rollout: int


def after_run(folder: ConfigData, result: Result) -> None:
    """Call it under RUN_LOCK, before the report is queued. An install that cannot start fails the run."""
    launch = folder.data.read(launches.FILE, launches.Launch)
    if result.noop or result.paused or not (launch and launch.program and folder.data.is_owned()):
        return
    stamp = stamp_of(launch.program.launcher)
    if stamp == launch.program.stamp and not result.restart_unit:
        return
    if fault := _why_it_cannot_start(launch.program):
        kept = f"The agent at {launch.program.launcher} cannot start, so the running one was not restarted: {fault}"
        result.error = f"{result.error}\n{kept}".lstrip()
        return
    last = folder.recall(REQUEST, Request)
    if last and result.trigger == START and (last.start + 1, last.rollout) == (launch.start, result.rollout):
        result.warnings.append(RESTART_LOOP)
        return
    unit = result.restart_unit or (last.unit if last and last.start == launch.start else "")
    try:
        folder.write(REQUEST, Request(launch.start, stamp, unit, result.rollout))
    except OSError as error:
        result.warnings.append(f"The agent will not restart, as {folder.path} cannot be written: {error.strerror}.")


def _why_it_cannot_start(program: Program) -> str:
    try:
        done = subprocess.run(
            [*program.command, *program.arguments, "--check"],
            cwd=program.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SECONDS_TO_CHECK,
            check=False,
        )
    except OSError as error:
        return f"{error.strerror}."
    except subprocess.TimeoutExpired:
        return f"its check did not end in {SECONDS_TO_CHECK} s."
    if done.returncode == 0:
        return ""
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return one_line(last_line[:LONGEST_QUOTE]) or f"its check ended with status {done.returncode}."


async def wait_for_restart(folder: ConfigData, start: int, program: Program) -> None:
    """Returns when the daemon is to replace itself."""
    outbox, tried = Outbox(folder), None
    while True:
        await asyncio.sleep(POLL_SECONDS)
        request = folder.recall(REQUEST, Request)
        if request is None or request.start != start or request == tried:
            continue
        try:
            with folder.locked_if_free(RUN_LOCK) as is_idle:
                if not is_idle or outbox or request.stamp != stamp_of(program.launcher):
                    continue
                if not request.unit:
                    log.info("Restarting as the agent that is now installed at %s.", program.launcher)
                    return
                tried = request
                await _restart_unit(request.unit)
        except (CannotRun, OSError) as error:
            tried = request
            log.error("The agent cannot restart: %s", error)


async def _restart_unit(unit: str) -> None:
    """Ends only if systemd does not stop the daemon. Until then no run starts, which the stop would cut short."""
    log.info("Asking systemd to restart %s.", unit)
    process = await asyncio.create_subprocess_exec(
        "systemctl", "restart", "--no-block", "--", unit, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    _, said = await process.communicate()
    if process.returncode:
        raise CannotRun(one_line(said.decode(errors="replace").strip()))
    await asyncio.sleep(SECONDS_FOR_SYSTEMD)
    raise CannotRun(f"systemd has not stopped {unit} in {SECONDS_FOR_SYSTEMD:g} s.")
