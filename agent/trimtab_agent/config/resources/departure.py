"""Removes the secrets of the environments that the host has left, and lists those that have to stay."""

import os

from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.line_files import LINE, marks_in, remove_marked
from trimtab_agent.config.engine.node import ABSENT, FILE, LINK, Node
from trimtab_agent.config.engine.records import Trace
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.secret_traces import PREFIX, overwrites, secrets_in
from trimtab_agent.config.engine.setting import Failed, Missing
from trimtab_agent.config.engine.traces import is_as_left, key_of
from trimtab_agent.config.engine.walk import split, walk
from trimtab_agent.config.resources.undo import report_removal
from trimtab_agent.shared.runs import CHANGED, FAILED, PENDING, Leftover


def remove_former_secrets(run: Run, *, overwritten: bool) -> None:
    """A file that the catalog overwrites waits until that has been tried, so that its path is never empty."""
    former = {key: each for key, each in secrets_in(run.records).items() if each.environment != run.setting.environment}
    declared = {key_of(each): each for each in run.catalog.values()} if former else {}
    for key, trace in sorted(former.items(), reverse=True):
        if overwritten != (key in declared and overwrites(declared[key], trace)):
            continue
        if overwritten and declared[key].key not in run.broken:
            continue
        try:
            why = _remove(run, trace)
        except (Failed, OSError) as error:
            why = f"It cannot be removed: {error.message if isinstance(error, Failed) else f'{error.strerror}.'}"
            report_removal(run, trace, FAILED, f"{_origin(trace)} {why}")
        if why:
            run.outcome.leftovers.append(Leftover(0, trace.type, trace.path, why, trace.environment))
        elif not run.setting.noop:
            run.records.retrace(PREFIX + key, None)
            run.outcome.gone.append(key)


def _remove(run: Run, trace: Trace) -> str:
    """Returns why it stays, if it does."""
    if trace.type == LINE and not run.setting.noop:
        backups.discard(run.setting.backups, trace.path)
    if marks_in(trace):
        if remove_marked(run, trace, keep_backup=False):
            report_removal(run, trace, PENDING if run.setting.noop else CHANGED, f"{_origin(trace)} No backup is kept.")
        return ""
    if trace.type not in (FILE, LINK):
        return "Only files and links are removed, so it stays." if trace.properties else ""
    if not run.setting.noop:
        backups.discard(run.setting.backups, trace.path)
    if not trace.properties:
        return ""
    parent, name = split(trace.path)
    try:
        with walk(parent) as folder, Node(folder, name) as node:
            if node.kind == ABSENT:
                return ""
            if not trace.fingerprint:
                return "The agent has no record of having written it, so it stays."
            if not is_as_left(run.records, trace, node):
                return "It has been changed since Trimtab wrote it, so it stays."
            if run.setting.noop:
                run.forecast.removed.add(trace.path)
            else:
                os.unlink(node.name, dir_fd=folder.descriptor)
    except Missing as missing:
        return f"It is out of reach: {missing}"
    report_removal(run, trace, PENDING if run.setting.noop else CHANGED, f"{_origin(trace)} No backup is kept.")
    return ""


def _origin(trace: Trace) -> str:
    return f"It is a secret of {trace.environment}, which this host has left."
