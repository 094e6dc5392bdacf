"""What becomes of the changes of a rollout that was replaced before it completed, or before any host ran it well."""

from collections.abc import Iterator, Mapping

from apps.environments.models import HostConfig, Leftover, Rollout, Run
from trimtab_agent.shared import runs


def trial_outcomes(trials: Mapping[int, str], given: Rollout | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the revisions that changed a host, by rollout: those to undo, and those that never will be."""
    if not (trials and given):
        return (), ()
    own = Rollout.objects.filter(environment=given.environment_id, pk__in=list(trials)).defer("variables")
    # A restored server gives its numbers out again, so the revision has to match too.
    unproven = {each.pk for each in own if each.is_on_trial and each.revision_id == trials[each.pk]}
    return tuple(sorted(key for key in unproven if key < given.pk)), tuple(sorted(trials.keys() - unproven))


def note_leftovers(config: HostConfig, run: Run, report: runs.RunReport) -> None:
    """Before the run becomes the host's last."""
    if run.rollout is None or not _has_applied(run):
        return
    left = [(each.type, each.path, each.why) for each in report.leftovers if not each.environment]
    last = config.last_run
    if last and not (last.rollout_id == run.rollout_id and _has_applied(last)):
        left += _untraced(run, run.rollout, report)
    Leftover.objects.bulk_create(
        Leftover(run=run, type=kind, path=path, why=why) for kind, path, why in left[: runs.MOST_LEFTOVERS]
    )


def _has_applied(run: Run) -> bool:
    return not (run.noop or run.error)


def _untraced(run: Run, rollout: Rollout, report: runs.RunReport) -> Iterator[tuple[str, str, str]]:
    """An agent of release 1, or one that has lost its records, undoes nothing. Its runs tell what it changed."""
    applied = Run.objects.own().filter(host=run.host_id, pk__lt=run.pk, noop=False, error="").exclude(rollout=None)
    before = applied.in_brief().first()
    trial = before.rollout if before else None
    if not (trial and trial.is_on_trial and trial.environment_id == rollout.environment_id and trial.pk < rollout.pk):
        return
    if trial.pk in report.traced:
        return
    why = (
        f"Revision {trial.short_revision} changed it, and the agent undid nothing: it is too old to, or has lost its "
        "records. It was left so, unless the present revision manages it."
    )
    seen = {(each.type, each.path) for each in report.events if each.status == runs.CHANGED}
    for events in applied.filter(rollout=trial).exclude(state=runs.UNCHANGED).values_list("events", flat=True):
        for event in events:
            key = event["type"], event["path"]
            if event["status"] == runs.CHANGED and event["change"] != runs.CORRECTIVE and key not in seen:
                seen.add(key)
                yield *key, why
