"""Removes the files, links and lines that an abandoned revision made, and lists all else that it left."""

import os
from collections.abc import Collection

from msgspec.structs import replace

from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.events import Change, event
from trimtab_agent.config.engine.line_files import marks_in, remove_marked
from trimtab_agent.config.engine.node import ABSENT, DIRECTORY, FILE, LINK, Node
from trimtab_agent.config.engine.records import Trace
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.setting import Failed, Missing
from trimtab_agent.config.engine.traces import ENSURE, declared_properties, definition_of, is_as_left, key_of
from trimtab_agent.config.engine.walk import split, walk
from trimtab_agent.shared.resources import (
    Command,
    Directory,
    File,
    Group,
    Link,
    Package,
    PluginResource,
    Resource,
    Service,
    User,
    type_named,
)
from trimtab_agent.shared.runs import CHANGED, FAILED, INTENTIONAL, PENDING, Leftover


def undo_abandoned(run: Run) -> None:
    """Before any resource, since what is left may be what makes them fail."""
    records, setting = run.records, run.setting
    declared = {key_of(each): each for each in run.catalog.values()} if records.traces else {}
    gone: set[str] = set()
    # What lies behind a link goes before the link, and a path before its ACL.
    for key, trace in sorted(records.traces.items(), reverse=True):
        if trace.rollout in setting.abandoned:
            try:
                still_open = _undo(run, trace, declared.get(key), gone)
            except (Failed, OSError) as error:
                cause = error.message if isinstance(error, Failed) else f"{error.strerror}."
                report_removal(run, trace, FAILED, f"{_made_by(run, trace)} It cannot be removed: {cause}")
                continue
        elif trace.rollout in setting.kept:
            still_open = None
        else:
            continue
        if not setting.noop:
            records.retrace(key, still_open)


def _undo(run: Run, trace: Trace, successor: Resource | None, gone: set[str]) -> Trace | None:
    """Returns the part that the present revision takes over, if that is on trial in its turn."""
    if successor is None:
        if marks_in(trace):
            _remove_line(run, trace)
        elif trace.is_new:
            _remove(run, trace, gone)
        elif not (trace.type == "acl" and trace.path in gone):
            _leave(run, trace, _remains(trace, trace.properties))
        return None
    managed = _managed(run, trace, successor)
    if rest := [each for each in trace.properties if each not in managed]:
        _leave(run, trace, _remains(trace, rest))
    taken_over = [each for each in trace.properties if each in managed]
    trial = run.setting.trial
    return replace(trace, rollout=trial.rollout, properties=taken_over) if trial and taken_over else None


def _managed(run: Run, trace: Trace, resource: Resource) -> Collection[str]:
    """The properties that the present catalog sets, so that nothing is left of an earlier value."""
    if isinstance(resource, Command):
        return () if resource.absent else (definition_of(run.records, resource),)
    if resource.absent or isinstance(resource, Link) or resource.type != trace.type:
        return trace.properties
    if isinstance(resource, File | Directory):
        return declared_properties(resource)
    if isinstance(resource, Package | Service | User | Group):
        return [ENSURE, "restart", "reload", *resource.declared]
    return [ENSURE, *resource.properties] if isinstance(resource, PluginResource) else trace.properties


def _remains(trace: Trace, properties: Collection[str]) -> str:
    if message := type_named(trace.type).leftover_message:
        return message
    if trace.is_new:
        return f"It was made, and keeps what this revision does not declare: {', '.join(properties)}."
    what = "made, removed or replaced" if ENSURE in properties else f"changed ({', '.join(properties)})"
    has_backup = trace.type in (FILE, LINK) and not {ENSURE, "content"}.isdisjoint(properties)
    hint = ' "trimtab-agent backups" lists what was kept of it.' if has_backup else ""
    return f"It was {what}, and stays so.{hint}"


def _remove(run: Run, trace: Trace, gone: set[str]) -> None:
    parent, name = split(trace.path)
    try:
        with walk(parent) as folder, Node(folder, name) as node:
            if node.kind != ABSENT and (why := _why_it_stays(run, trace, node)):
                _leave(run, trace, why)
                return
            if node.kind != ABSENT:
                _unlink(run, trace, node)
            gone.add(trace.path)
    except Missing as missing:
        _leave(run, trace, f"It was made, and is out of reach: {missing}")


def _remove_line(run: Run, trace: Trace) -> None:
    if remove_marked(run, trace, keep_backup=True):
        report_removal(run, trace, PENDING if run.setting.noop else CHANGED, _made_by(run, trace))


def _why_it_stays(run: Run, trace: Trace, node: Node) -> str:
    if trace.type == DIRECTORY:
        return "It was made, and stays: no directory is removed."
    if not trace.fingerprint:
        return "Its making was cut short, so what is there may be somebody else's. It stays."
    if not is_as_left(run.records, trace, node):
        return "It was made, but has been changed since, so it stays."
    if f"acl:{trace.path}" in run.catalog:
        return "It was made, and stays, since this revision gives it an ACL."
    if node.status.st_size > backups.LARGEST_FILE:
        return "It was made, and stays, since it is too large to keep a backup of."
    return ""


def _unlink(run: Run, trace: Trace, node: Node) -> None:
    if run.setting.noop:
        run.forecast.removed.add(trace.path)
        report_removal(run, trace, PENDING, _made_by(run, trace))
        return
    # A service that was reloaded for its making has to be reloaded for its removal.
    run.records.announce({}, [key for key in trace.listeners if key in run.remembered], None)
    backups.keep_node(run.setting.backups, trace.path, node)
    os.unlink(node.name, dir_fd=node.folder.descriptor)
    report_removal(run, trace, CHANGED, f"{_made_by(run, trace)} A backup is kept.")


def _made_by(run: Run, trace: Trace) -> str:
    return f"Revision {run.records.trials.get(trace.rollout, '')[:12]} made it, and never completed."


def report_removal(run: Run, trace: Trace, status: str, message: str) -> None:
    change = Change(ENSURE, INTENTIONAL, trace.type, ABSENT, message=message)
    run.outcome.events.append(event(trace.type, trace.path, "", status, change))


def _leave(run: Run, trace: Trace, why: str) -> None:
    run.outcome.leftovers.append(Leftover(trace.rollout, trace.type, trace.path, why))
