"""The type service."""

import contextlib
import re
import time
from dataclasses import dataclass, field

from trimtab_agent.config.engine.events import Change
from trimtab_agent.config.engine.restarts import calls_for_restart, is_unit_file, restart_key
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.setting import Failed, Missing, ToolFailed, Unprepared
from trimtab_agent.config.engine.step import ENSURE, PRESENT, Step, Values
from trimtab_agent.config.resources import systemd
from trimtab_agent.config.resources.systemd import FAILED, Unit
from trimtab_agent.config.resources.tools import call
from trimtab_agent.runtime.restart import own_unit
from trimtab_agent.shared.resources import Service
from trimtab_agent.shared.resources.units import RUNNING, STOPPED
from trimtab_agent.shared.runs import ACTION, ADOPTED, INTENTIONAL

START, STOP, RESTART, RELOAD = "start", "stop", "restart", "reload"
SECONDS_TO_SURVIVE = {START: 1.0, RESTART: 1.0, RELOAD: 0.25}


@dataclass
class _Units:
    at_first: dict[str, Unit] = field(default_factory=dict)  # before the run changed anything
    files: set[str] = field(default_factory=set)  # the keys of the catalog's unit files
    read_files: set[str] | None = None  # those that had changed by this run's last daemon-reload


def prepare(run: Run) -> None:
    """One query serves a run that changes nothing, and tells any other run which units are its own making."""
    units = run.prepared[__name__] = _Units(files={key for key, each in run.catalog.items() if is_unit_file(each)})
    with contextlib.suppress(Failed):  # each service then meets the fault itself
        units.at_first = systemd.show([each.unit for each in run.catalog.values() if isinstance(each, Service)])


def apply(step: Step, service: Service) -> None:
    run, wishes = step.run, {ENSURE: PRESENT, **service.declared}
    unit = _look(run, service)
    step.compare(wishes, _read(unit, service))
    _relabel_if_new(step, service)
    if not run.setting.noop and unit["NeedDaemonReload"] == "yes" and (step.changes or _is_called_for(run, service)):
        _daemon_reload(run)
        unit = systemd.show_one(service.unit)
    verb = _verb(run, service, unit)
    if verb in (RESTART, RELOAD) and not any(each.property == "state" for each in step.changes):
        step.changes.insert(0, Change(verb, ACTION))
    _require_possible(step, service, unit, verb)
    if not step.changes:
        _forget_calls(run, service)  # it is not running, and reads everything anew when it starts
        return
    # So that trying again after a failed start is still intent.
    unmet = [
        (each.property, None, FAILED) for each in step.changes if (each.after, each.label) == (RUNNING, INTENTIONAL)
    ]
    if not step.begin(wishes, also=unmet):
        return
    if verb == RESTART and unit.name == own_unit():
        run.outcome.restart_unit = unit.name
        step.changes[0].message = "It restarts once this run is reported."
    elif verb:
        unit = _do(verb, unit, service)
    if any(each.property == "enabled" for each in step.changes):
        call(
            "systemctl", "enable" if wishes["enabled"] else "disable", "--", unit.name, seconds=service.timeout
        ).checked()
        unit = systemd.show_one(service.unit)
    step.verify(wishes, _read(unit, service))
    _forget_calls(run, service)


def _look(run: Run, service: Service) -> Unit:
    units: _Units = run.prepared[__name__]
    if not run.setting.noop:
        has_new_files = not (units.files & run.changed) <= (units.read_files or set())
        # systemd does not notice every new drop-in, and the run that wrote one may have ended early.
        may_be_unread = run.records.is_owed(restart_key(service)) and not units.files.isdisjoint(service.on_change)
        if has_new_files or (may_be_unread and units.read_files is None):
            _daemon_reload(run)
    is_untouched = run.setting.noop or not (run.changed or run.broken or units.read_files is not None)
    unit = units.at_first.get(service.unit) if is_untouched else None
    return systemd.after_its_job(unit or systemd.show_one(service.unit))


def _daemon_reload(run: Run) -> None:
    units: _Units = run.prepared[__name__]
    call("systemctl", "daemon-reload").checked()
    units.read_files = units.files & run.changed


def _read(unit: Unit, service: Service) -> Values:
    is_down = unit.state == FAILED and unit["ActiveState"] == FAILED and service.declared.get("state") == STOPPED
    enabled = unit.is_enabled and not (service.absent and unit.is_static)
    return {ENSURE: PRESENT, "state": STOPPED if is_down else unit.state, "enabled": enabled}


def _relabel_if_new(step: Step, service: Service) -> None:
    at_first = step.run.prepared[__name__].at_first.get(service.unit)
    for change in step.changes:
        if change.label == ADOPTED and at_first and at_first.is_missing:
            change.label = INTENTIONAL


def _is_called_for(run: Run, service: Service) -> bool:
    return run.records.is_owed(service.key) or not run.changed.isdisjoint(service.on_change)


def _verb(run: Run, service: Service, unit: Unit) -> str:
    wish = service.declared.get("state")
    if wish == STOPPED:
        return "" if unit["ActiveState"] in ("inactive", FAILED) else STOP
    if unit.state == STOPPED or not _is_called_for(run, service):
        return START if wish == RUNNING and unit.state != RUNNING else ""
    needs_restart = run.records.is_owed(restart_key(service)) or any(
        calls_for_restart(run.catalog[key]) for key in service.on_change if key in run.changed
    )
    can_reload = unit.state == RUNNING and unit["CanReload"] == "yes"
    return RELOAD if service.reload and can_reload and not needs_restart else RESTART


def _require_possible(step: Step, service: Service, unit: Unit, verb: str) -> None:
    if verb == STOP and unit.name == own_unit():
        raise Failed("This is the agent's own unit, and nothing could start it again. Stop it by hand.")
    is_toggled = any(each.property == "enabled" for each in step.changes)
    is_needed = verb not in ("", STOP) or (is_toggled and service.enabled) or (unit.is_missing and not service.declared)
    if is_needed and unit.is_missing:
        why = f"There is no unit {unit.name}. Declare its package or its unit file before this service."
    elif is_needed and unit["LoadState"] == "masked":
        why = f'{unit.name} is masked, and the agent leaves it so. Lift that with "systemctl unmask {unit.name}".'
    elif is_toggled and unit.is_static and service.enabled:
        why = f"{unit.name} is static, and nothing starts it at boot. Give it an [Install] section, or drop enabled."
    elif is_toggled and unit.is_static:
        why = f"{unit.name} is static, and is started by {', '.join(unit.started_by)}. Mask it, or drop enabled."
    else:
        return
    if step.run.setting.noop and _has_pending_file(step.run, unit):
        raise Unprepared(why)
    raise Missing(why) if unit.is_missing else Failed(why)


def _has_pending_file(run: Run, unit: Unit) -> bool:
    names = {unit.name, re.sub(r"@.*\.", "@.", unit.name)}
    paths = (run.catalog[key].path for key in run.prepared[__name__].files & run.changed)
    return any(part.removesuffix(".d") in names for path in paths for part in path.split("/"))


def _do(verb: str, unit: Unit, service: Service) -> Unit:
    """Returns the unit as it is afterwards."""
    began, name = time.time(), unit.name
    if unit.state == FAILED and verb != STOP:
        call("systemctl", "reset-failed", "--", name)  # or its start limit could refuse the mended unit
    answer = call("systemctl", verb, "--no-ask-password", "--", name, seconds=service.timeout)
    if answer.status:
        failure = answer.failure()
        raise ToolFailed(failure.summary, f"{answer.said}\n{systemd.journal_of(name, began)}")
    at_once = systemd.show_one(name)
    if verb == STOP:
        return at_once
    # To systemd, most units have started as soon as their process has.
    time.sleep(SECONDS_TO_SURVIVE[verb])
    later = systemd.show_one(name)
    if at_once.state == later.state == RUNNING and at_once["InvocationID"] == later["InvocationID"]:
        return later
    why = f"{name} did not keep running after its {verb}."
    if later["Type"] == "oneshot" and later["Result"] == "success":
        why += " It is a oneshot unit: give it RemainAfterExit=yes, or run it with a command."
    raise ToolFailed(why, systemd.journal_of(name, began))


def _forget_calls(run: Run, service: Service) -> None:
    for key in (service.key, restart_key(service)):
        if run.records.is_owed(key) and not run.setting.noop:
            run.records.confirm(key, run.records.entry(key))
