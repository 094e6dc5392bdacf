"""The type command."""

from pathlib import Path

from trimtab_agent.config.engine.events import Change
from trimtab_agent.config.engine.labels import label_guarded
from trimtab_agent.config.engine.node import digest_of
from trimtab_agent.config.engine.records import canonical
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.engine.step import Step
from trimtab_agent.config.resources.process import execute
from trimtab_agent.shared.resources import Command
from trimtab_agent.shared.runs import ACTION


def apply_command(step: Step, command: Command) -> None:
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
    if command.unless and execute(command, command.unless, "The guard `unless`", step.is_secret)[0] == 0:
        return False
    return not command.only_if or execute(command, command.only_if, "The guard `only_if`", step.is_secret)[0] == 0


def _is_now_satisfied(step: Step, command: Command) -> bool:
    try:
        return not _guards_call_for_it(step, command)
    except (Failed, OSError):  # the command itself did run
        return False
