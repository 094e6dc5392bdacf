"""Traces of the secrets on the host. Each outlasts its resource and its flag, until the secret itself is gone.

Such a trace's `properties` are those that hold the secret. With none, only backups still do.
"""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.line_files import LINE, holds_any, mark_of, marks_in
from trimtab_agent.config.engine.node import FILE
from trimtab_agent.config.engine.records import Records, Trace
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.traces import ENSURE, fingerprint_at
from trimtab_agent.shared.resources import Acl, File, Line, PluginResource, Resource, type_named
from trimtab_agent.shared.runs import CHANGED, CORRECTIVE, PATH, holds_secret, trace_key

PREFIX = "secret "


def secret_key(resource: Resource) -> str:
    """The lines of one file share theirs."""
    return trace_key(resource.type, resource.path)


def secrets_in(records: Records) -> dict[str, Trace]:
    """By the key that `secret_key` gives."""
    return {key.removeprefix(PREFIX): trace for key, trace in records.traces.items() if key.startswith(PREFIX)}


def is_held(run: Run, resource: Resource) -> bool:
    """A file's diff would show its secret line, and a line's could show a part of its secret file."""
    kinds = (FILE, LINE) if isinstance(resource, File | Line) else (resource.type,)
    keys = [PREFIX + trace_key(kind, resource.path) for kind in kinds]
    return any(key in each.traces and each.traces[key].properties for each in run.all_records for key in keys)


def overwrites(resource: Resource, trace: Trace) -> bool:
    """Whether nothing of an earlier secret is left once the resource has been applied."""
    if resource.absent:
        return True
    if isinstance(resource, File):
        return resource.content is not None or resource.source is not None
    return not isinstance(resource, PluginResource) or set(trace.properties) <= resource.properties.keys()


def recall_secrets(run: Run) -> None:
    """The server remembers what lost records do not, or those of an older agent."""
    for key, environment in run.setting.held.items():
        if trace := run.records.traces.get(PREFIX + key):
            if trace.environment == run.setting.environment and not run.setting.noop:
                run.outcome.gone.append(key)  # the report that said so was lost
        else:
            kind, _, path = key.partition(":")
            kind = FILE if kind == PATH else kind
            properties = [type_named(kind).secret_property or ENSURE]
            _store(run, key, Trace(0, kind, path, properties, environment=environment))


def note_secrets(run: Run) -> None:
    """Before any resource: what is there already is secret too, even if its resource fails."""
    for resource in filter(holds_secret, run.catalog.values()):
        key = secret_key(resource)
        trace = run.records.traces.get(PREFIX + key)
        trace = trace or Trace(0, resource.type, resource.path, environment=run.setting.environment)
        properties = [mark_of(run.records, resource.line)] if isinstance(resource, Line) else _properties(resource)
        _store(run, key, replace(trace, properties=sorted({*trace.properties, *properties})))


def settle_secrets(run: Run) -> None:
    """After the resources of a run that is no preview."""
    if not any(secrets_in(each) for each in run.all_records):
        return
    done = (each for each in run.catalog.values() if each.key not in run.broken)
    applied = {secret_key(each): each for each in done if not isinstance(each, Line)}
    declared = {secret_key(each) for each in run.catalog.values() if holds_secret(each)}
    rewritten = defaultdict(set)
    for event in run.outcome.events:
        # A correction puts back what was there, and that may be the secret.
        if event.status == CHANGED and event.change != CORRECTIVE:
            rewritten[trace_key(event.type, event.path)].add(event.property)
    for key, trace in secrets_in(run.records).items():
        if key in applied:
            trace = _after(run, applied[key], trace, rewritten[key])
        elif marks_in(trace) and key not in declared and not _may_hold_lines(run, trace):
            trace = replace(trace, properties=[])
            run.outcome.gone.append(key)
        is_spent = not trace.properties and not backups.list_backups(run.setting.backups, trace.path)
        _store(run, key, None if is_spent else trace)
    for other in run.all_records[1:]:
        for key, trace in secrets_in(other).items():
            if key in applied and trace.properties and not _still_secret(applied[key], trace, rewritten[key]):
                other.amend(PREFIX + key, replace(trace, properties=[], fingerprint=""))


def _may_hold_lines(run: Run, trace: Trace) -> bool:
    """Restoring a backup could bring one back."""
    has_backups = bool(backups.list_backups(run.setting.backups, trace.path))
    return has_backups or holds_any(run.records, trace.path, marks_in(trace))


def note_restore(folder: Path, path: str) -> None:
    """A backup may bring a secret back."""
    records, key = Records(folder, ()), PREFIX + trace_key(FILE, path)
    if (trace := records.traces.get(key)) and not trace.properties:
        records.amend(key, replace(trace, properties=[type_named(trace.type).secret_property]))


def _after(run: Run, resource: Resource, trace: Trace, rewritten: Collection[str]) -> Trace:
    still_secret = _still_secret(resource, trace, rewritten)
    is_taken_over = trace.environment != run.setting.environment and (overwrites(resource, trace) or not still_secret)
    if is_taken_over:
        backups.discard(run.setting.backups, trace.path)
        trace = replace(trace, environment=run.setting.environment)
    if is_taken_over or (trace.properties and not still_secret):
        run.outcome.gone.append(secret_key(resource))
    if not still_secret:
        return replace(trace, properties=[], fingerprint="")
    trace = replace(trace, type=resource.type, properties=still_secret)
    written = run.records.entry(resource.key).written
    has_changed = not run.changed.isdisjoint((resource.key, Acl(path=resource.path).key))
    if written and (has_changed or not trace.fingerprint):
        return replace(trace, fingerprint=fingerprint_at(run.records, resource.path, written))
    return trace


def _still_secret(resource: Resource, trace: Trace, rewritten: Collection[str]) -> list[str]:
    is_replaced = resource.absent or resource.type != trace.type or ENSURE in rewritten
    earlier = set() if is_replaced else set(trace.properties).difference(rewritten)
    return sorted(earlier.union(_properties(resource) if holds_secret(resource) else ()))


def _properties(resource: Resource) -> Collection[str]:
    return resource.properties.keys() if isinstance(resource, PluginResource) else [resource.secret_property]


def _store(run: Run, key: str, trace: Trace | None) -> None:
    if run.records.traces.get(PREFIX + key) != trace:
        run.records.retrace(PREFIX + key, trace)
