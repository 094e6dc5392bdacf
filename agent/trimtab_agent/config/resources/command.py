"""The type command."""

import re
from collections.abc import Sequence
from pathlib import Path

from trimtab_agent.config.engine.events import Change
from trimtab_agent.config.engine.labels import label_guarded
from trimtab_agent.config.engine.node import digest_of
from trimtab_agent.config.engine.records import canonical
from trimtab_agent.config.engine.setting import Failed, Missing, Unprepared
from trimtab_agent.config.engine.step import Step
from trimtab_agent.config.resources.process import execute
from trimtab_agent.shared.resources import Command
from trimtab_agent.shared.runs import ACTION

_CANNOT_RUN = {126: "could not be executed", 127: "was not found"}  # as a shell exits


def apply(step: Step, command: Command) -> None:
    run = step.run
    is_owed = run.records.is_owed(step.key)
    if command.absent or (command.on_change and not is_owed and run.changed.isdisjoint(command.on_change)):
        step.settle({}, {})
        return
    parts = [command.run, command.creates, command.unless, command.only_if, command.user, command.cwd, command.env]
    wishes = {"run": digest_of(canonical(parts))}
    is_guarded = bool(command.creates or command.unless or command.only_if) and not command.on_change
    if not _guards_call_for_it(step, command):
        step.settle(wishes, {"run": True})
        if is_owed and not run.setting.noop:
            run.records.confirm(step.key, run.records.entry(step.key))
        return
    label, entry = ACTION, step.history.entry
    if is_guarded:
        definition = step.history.as_kept(wishes["run"], None).wish
        label = label_guarded(entry.baselines.get("run"), definition, lost=entry.lost)
    step.changes = [Change("run", label, after=list(command.run))]
    if not step.begin({}):
        return
    status, output = execute(command, command.run, "The command", step.is_secret)
    if status:
        ending = f"exited with {status}" if status > 0 else f"was killed by signal {-status}"
        raise Failed(f"The command {ending}.{output}")
    step.finish(wishes, {"run": is_guarded and _is_now_satisfied(step, command)})


def _guards_call_for_it(step: Step, command: Command) -> bool:
    if command.creates:
        forecast = step.run.forecast
        if command.creates in forecast.made or command.creates in forecast.links:
            return False
        if command.creates not in forecast.removed and Path(command.creates).exists():
            return False
    if command.unless and _succeeds(step, command, "unless", command.unless):
        return False
    return not command.only_if or _succeeds(step, command, "only_if", command.only_if)


def _succeeds(step: Step, command: Command, name: str, guard: Sequence[str]) -> bool:
    status, output = execute(command, guard, f"The guard `{name}`", step.is_secret)
    is_silent = not (output or step.is_secret)  # dash's `command -v` exits 127 too, but says nothing
    if status not in _CANNOT_RUN or is_silent:
        return status == 0
    message = (
        f"The guard `{name}` exited with {status}: a program {_CANNOT_RUN[status]}. "
        f'If that is its answer, end it with "|| exit 1".{output}'
    )
    # In noop, a pending resource may be what makes the program.
    forecast = step.run.forecast
    if not step.run.changed.isdisjoint(command.requires):
        raise Unprepared(message)
    words = re.findall(r"/[^\s;&|()<>'\"]+", " ".join(guard))
    raise Missing(message, next((word for word in words if word in forecast.made or word in forecast.links), ""))


def _is_now_satisfied(step: Step, command: Command) -> bool:
    try:
        return not _guards_call_for_it(step, command)
    except (Failed, OSError):  # the command itself did run
        return False
