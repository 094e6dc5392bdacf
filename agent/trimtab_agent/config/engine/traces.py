"""Notes what a revision does to the host while it is on trial, so that it can be undone if it never completes."""

import contextlib
import os
from collections.abc import Sequence

from msgspec.structs import replace

from trimtab_agent.config.engine.attributes import attributes_of
from trimtab_agent.config.engine.events import Change
from trimtab_agent.config.engine.line_files import mark_of
from trimtab_agent.config.engine.node import ABSENT, FILE, LINK, Node
from trimtab_agent.config.engine.records import Records, Trace
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.engine.walk import split, walk
from trimtab_agent.shared.resources import Acl, CatalogService, Command, Directory, File, Line, Link, Resource
from trimtab_agent.shared.runs import CORRECTIVE, INTENTIONAL, trace_key

ENSURE = "ensure"


def key_of(resource: Resource) -> str:
    return resource.key if isinstance(resource, Line) else trace_key(resource.type, resource.path)


def _path_key(path: str) -> str:
    return trace_key(FILE, path)


def declared_properties(resource: File | Directory) -> list[str]:
    content = isinstance(resource, File) and (resource.content is not None or resource.source is not None)
    given = [name for name in ("mode", "owner", "group") if getattr(resource, name) is not None]
    return [ENSURE, *given, *(["content"] if content else [])]


def definition_of(records: Records, command: Command) -> str:
    return records.seal([command.run, command.user, command.cwd, command.env])


def fingerprint(records: Records, node: Node) -> str:
    """Of all that a person can change in a file or link. It is keyed, since the content may be a weak secret."""
    status = node.status
    if node.kind == LINK:
        return records.seal([os.fsencode(node.target()), status.st_mtime_ns, status.st_uid, status.st_gid])
    if node.kind != FILE:
        return ""
    attributes = attributes_of(node.descriptor)
    attributes = replace(attributes, extended=sorted(attributes.extended or ()))
    return records.seal([node.digest(), status.st_mtime_ns, attributes])


def is_as_left(records: Records, trace: Trace, node: Node) -> bool:
    return not node.may_be_planted and fingerprint(records, node) == trace.fingerprint


def fingerprint_at(records: Records, path: str, written: int | None = None) -> str:
    """Empty if there is nothing, or if its content dates from another time than `written`."""
    with contextlib.suppress(Failed, OSError):
        parent, name = split(path)
        with walk(parent) as folder, Node(folder, name) as node:
            if node.kind != ABSENT and written in (None, node.status.st_mtime_ns):
                return fingerprint(records, node)
    return ""


class Tracer:
    """For one resource's change."""

    def __init__(self, run: Run, resource: Resource) -> None:
        self._run, self._resource = run, resource
        self._stays_ours = False

    def before(self, changes: Sequence[Change], shown_as: str) -> dict[str, Trace]:
        run, resource, key = self._run, self._resource, key_of(self._resource)
        is_path = isinstance(resource, File | Directory | Link)
        of_path = run.records.traces.get(_path_key(resource.path)) if is_path or isinstance(resource, Acl) else None
        if of_path and of_path.fingerprint and not resource.absent:
            is_rewritten = is_path and any(each.property in (ENSURE, "content", "target") for each in changes)
            self._stays_ours = is_rewritten or of_path.fingerprint == fingerprint_at(run.records, resource.path)
        trial, earlier = run.setting.trial, run.records.traces.get(key)
        # A correction is what the revision before would have done too, and services leave with their catalog.
        properties = {each.property for each in changes if each.label != CORRECTIVE}
        if not (trial and properties) or isinstance(resource, CatalogService):
            return {}
        if isinstance(resource, Command):
            properties = {definition_of(run.records, resource)}
        is_new = is_path and (changes[0].before, changes[0].label) == (ABSENT, INTENTIONAL)
        if is_new and isinstance(resource, File | Directory):  # its making is one change, which sets them all
            properties.update(declared_properties(resource))
        is_added = isinstance(resource, Line) and (changes[0].before, changes[0].label) == (ABSENT, INTENTIONAL)
        if isinstance(resource, Line) and (earlier.is_new if earlier else is_added):
            properties = {mark_of(run.records, resource.line)} if resource.line else set()
        trace = earlier or Trace(trial.rollout, resource.type, shown_as, is_new=is_new or is_added)
        self._stays_ours |= is_new and trace.is_new
        changed = replace(
            trace,
            rollout=trial.rollout,
            type=resource.type,
            properties=sorted({*trace.properties, *properties}),
            listeners=sorted({*trace.listeners, *run.listeners.get(resource.key, ())}),
        )
        return {key: changed}

    def after(self) -> dict[str, Trace]:
        records, key = self._run.records, _path_key(self._resource.path)
        if not self._stays_ours:
            return {}
        return {key: replace(records.traces[key], fingerprint=fingerprint_at(records, self._resource.path))}
