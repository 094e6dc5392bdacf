"""The type package. Neighbours in a catalog share one query and one transaction."""

import platform
import shutil
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from trimtab_agent.config.engine.node import ABSENT
from trimtab_agent.config.engine.order import cause_to_skip
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.setting import Failed, ToolFailed
from trimtab_agent.config.engine.step import ENSURE, PRESENT, Step, Values
from trimtab_agent.config.resources.package.apt import Apt
from trimtab_agent.config.resources.package.dnf import Dnf
from trimtab_agent.config.resources.package.manager import Installed, Manager, Refused, Unavailable
from trimtab_agent.config.resources.process import PATH
from trimtab_agent.shared.resources import Package
from trimtab_agent.shared.runs import INTENTIONAL, PENDING

UNFINISHED = "unfinished"
Steps = dict[Package, Step]


def apply(run: Run, packages: Sequence[Package]) -> None:
    steps: Steps = {}  # a package leaves this once its outcome is known
    for package in packages:
        if cause := cause_to_skip(run, package):
            Step(run, package).skip(cause)
        else:
            steps[package] = Step(run, package)
    try:
        if steps:
            _hold(run, steps)
    except Exception as error:
        for step in steps.values():
            step.fail(error)


def _hold(run: Run, steps: Steps) -> None:
    noop, is_secret = run.setting.noop, any(step.is_secret for step in steps.values())

    def warn(trouble: ToolFailed) -> None:
        run.warn(trouble.summary if is_secret else trouble.message)

    manager = _manager_type()(max(each.timeout for each in steps), noop, warn)
    installed = manager.query(list(steps))
    _compare(steps, installed)
    if steps and not noop:
        if manager.wait_until_idle():
            _compare(steps, manager.query(list(steps)))
        if steps:
            manager.prepare(list(steps))
    if steps:
        _drop_refused(run, manager, steps)
    for package, step in list(steps.items()):
        # So that trying again after a failed script is still intent.
        is_intent = step.changes[0].label == INTENTIONAL
        if not step.begin(_wishes(package), also=[(ENSURE, None, UNFINISHED)] if is_intent else []):
            del steps[package]
    if steps:
        _commit(manager, steps)


def _manager_type() -> type[Manager]:
    has_apt, has_dnf = (shutil.which(name, path=PATH) for name in ("apt-get", "dnf"))
    if has_apt and has_dnf:  # each family packages the other's tool, for building images
        system = platform.freedesktop_os_release()
        return Apt if {"debian", "ubuntu"} & {system["ID"], *system.get("ID_LIKE", "").split()} else Dnf
    if not (has_apt or has_dnf):
        raise Failed("This host has neither apt-get nor dnf. A plugin named package can supply another tool.")
    return Apt if has_apt else Dnf


def _wishes(package: Package) -> Values:
    return {ENSURE: ABSENT} if package.absent else {ENSURE: PRESENT, **package.declared}


def _read(step: Step, package: Package, installed: Installed | None) -> Values:
    """A version reads as the wish that it fits, today's or else the last, so that labels can compare the two."""
    if installed is None or not installed.is_whole:
        return {ENSURE: UNFINISHED if installed else ABSENT}
    wishes = filter(None, (package.version, step.history.last_wish("version")))
    fitting = (wish for wish in wishes if any(fnmatchcase(each, wish) for each in installed.versions))
    return {ENSURE: PRESENT, "version": next(fitting, _version_of(installed))}


def _version_of(installed: Installed) -> str | None:
    return next(iter(installed.versions), None)


def _compare(steps: Steps, installed: Mapping[str, Installed]) -> None:
    for package, step in list(steps.items()):
        step.changes = []
        if not step.compare(_wishes(package), _read(step, package, installed.get(package.path))):
            del steps[package]
        elif step.changes[0].property == "version":
            step.changes[0].before = _version_of(installed[package.path])


def _drop_refused(run: Run, manager: Manager, steps: Steps) -> None:
    pending = (run.catalog[key] for key in run.changed) if run.setting.noop else ()
    as_good_as_gone = [each for each in pending if isinstance(each, Package) and each.absent]
    for package, refusal in _refusals(manager, list(steps), as_good_as_gone).items():
        step = steps.pop(package)
        if run.setting.noop and isinstance(refusal, Unavailable):
            said = refusal.summary if step.is_secret else refusal.message
            step.changes[0].message = f"A real run refreshes the package lists first. With the present ones, {said}"
            step.report(PENDING)
        else:
            step.fail(refusal)


def _refusals(manager: Manager, packages: list[Package], granted: list[Package]) -> dict[Package, Refused]:
    """One bad package does not hold up its neighbours."""
    try:
        manager.check([*granted, *packages])
    except Refused as refusal:
        refusals = dict.fromkeys(packages, refusal)
    else:
        return {}
    accepted = list(granted)
    tried_with: dict[Package, int] = {}  # how many were accepted then; one more may be what was in its way
    while len(packages) > 1 and (untried := [each for each in refusals if tried_with.get(each) != len(accepted)]):
        for package in untried:
            tried_with[package] = len(accepted)
            try:
                manager.check([*accepted, package])
            except Refused as refusal:
                refusals[package] = refusal
            else:
                accepted.append(package)
                del refusals[package]
    return refusals


def _commit(manager: Manager, steps: Steps) -> None:
    """Each package is judged by what is installed afterwards, as the tool also fails for faults of other packages."""
    answer = manager.commit(list(steps))
    installed = manager.query(list(steps))
    is_quoted = False
    for package in list(steps):
        step, wishes = steps.pop(package), _wishes(package)
        seen = _read(step, package, installed.get(package.path))
        if differing := [name for name in wishes if wishes[name] != seen.get(name)]:
            unmet = ToolFailed(f"After {answer.tool} ran, this still differs: {differing[0]}.", answer.said)
            step.fail(answer.failure() if answer.status else unmet)
            is_quoted = True
        else:
            step.finish(wishes, seen)
    if answer.status and not is_quoted:
        manager.warn(
            ToolFailed(f"{answer.tool} made the declared changes, but exited with {answer.status}.", answer.said)
        )
