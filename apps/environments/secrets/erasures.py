"""Erases what runs showed of a resource before it was marked as sensitive."""

from collections.abc import Collection

import msgspec
from django.db.models import Exists, Max, OuterRef

from apps.core.changes import touch, writing
from apps.environments.drift import reports as drift_reports
from apps.environments.models import Erasure, Revision, Rollout, Run
from apps.environments.revisions.storage import site_of
from apps.environments.secrets import quotes, secret_paths
from apps.environments.secrets.secret_paths import key_of
from trimtab_agent.shared import runs
from trimtab_agent.shared.resources import type_named

ERASURES_TOPIC = "erasures"
RUNS_AT_ONCE = 500


def begin(rollout: Rollout) -> None:
    """Within `writing`. From now on reports are cleaned as they arrive."""
    if (keys := _newly_marked(rollout)) and rollout.previous():
        last_run = Run.objects.aggregate(last=Max("pk", default=0))["last"]
        Erasure.objects.create(environment=rollout.environment.name, rollout=rollout, keys=keys, next_run=last_run)
        touch(ERASURES_TOPIC)


def _newly_marked(rollout: Rollout | None) -> list[str]:
    if rollout is None:
        return []
    previous = rollout.previous()
    before = _marks(previous.revision_id) if previous else {}
    return sorted({key for mark, key in _marks(rollout.revision_id).items() if mark not in before})


def _marks(revision_id: str) -> dict[bytes, str]:
    """The key to erase for each. The lines of one file share that, though each is marked by itself."""
    marked = (each for each in site_of(revision_id).declarations if each.resource.sensitive)
    return {
        msgspec.json.encode([each.resource.key, each.match]): key_of(each.resource.type, each.resource.path)
        for each in marked
    }


def marked_since(revision: Revision) -> set[str]:
    """What a later rollout has marked, in any environment that had this revision."""
    earlier = revision.rollouts.filter(environment=OuterRef("rollout__environment"), pk__lt=OuterRef("rollout"))
    return {key for erasure in Erasure.objects.filter(Exists(earlier)) for key in _keys_of(erasure)}


def _keys_of(erasure: Erasure) -> list[str]:
    return _newly_marked(erasure.rollout) if erasure.keys is None else erasure.keys


def carry_out(erasure: Erasure) -> None:
    """It can be cut short or done twice. The write lock is held for one run at a time."""
    stored = Erasure.objects.filter(pk=erasure.pk)
    if not (keys := _keys_of(erasure)):
        with writing():
            stored.delete()
        return
    quotes.erase(erasure.environment, keys)  # first, since an alert may be about to go out
    drift_reports.erase(erasure.environment, keys)
    # A host that has moved on shows the old content once more, in the diff that replaces it.
    hosts = set(Run.objects.own().filter(environment=erasure.environment).order_by().values_list("host").distinct())
    eventful = Run.objects.own().exclude(state=runs.UNCHANGED).values_list("pk", "host")
    next_run = erasure.next_run
    while batch := list(eventful.filter(pk__lte=next_run)[:RUNS_AT_ONCE]):
        for run, host in batch:
            if (host,) in hosts:
                _erase_run(run, erasure.environment, frozenset(keys))
        next_run = batch[-1][0] - 1
        with writing():
            stored.update(next_run=next_run)
    quotes.erase(erasure.environment, keys)  # and what was copied from a run meanwhile
    with writing():
        stored.update(keys=keys, next_run=None)


def _erase_run(run_id: int, environment: str, keys: Collection[str]) -> None:
    if (run := Run.objects.filter(pk=run_id).select_related("host").first()) is None:
        return
    keys = set(keys) - secret_paths.sensitive_in(run.revision, run.host)  # which its agent hid
    stored = msgspec.convert(run.events, list[runs.Event])
    if not (events := [each for each in stored if key_of(each.type, each.path) in keys]):
        return
    run.events = msgspec.to_builtins([secret_paths.hidden(each, keys) for each in stored])
    for each in events:
        if each.type not in runs.PATH_TYPES:
            run.summary = quotes.in_text(run.summary, quotes.lead_of(each.type, each.path))
    changes = (each for each in events if each.status == runs.CHANGED)
    written = {key_of(each.type, each.path) for each in changes if _is_lasting(each, run.revision)}
    with writing():
        Run.objects.filter(pk=run_id).update(events=run.events, summary=run.summary)
        if written and run.environment == environment:
            secret_paths.note_held(run.host_id, written, environment)


def _is_lasting(event: runs.Event, revision_id: str) -> bool:
    """A plugin may have had a built-in type's name."""
    is_plugins = bool(revision_id) and f"{event.type}.py" in site_of(revision_id).plugins
    return is_plugins or bool(type_named(event.type).secret_property)
