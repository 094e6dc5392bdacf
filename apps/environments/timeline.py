"""Revisions and runs in timelines. A change is named by type and path, which viewers see, and never by its values."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from apps.agents.timeline import environment_actions, host_keys
from apps.core.timeline.entries import EntryKind, Strand, Subject, Words, first_line
from apps.environments.models import Admission, Rollout, Run
from apps.environments.rollouts.progress import UNDER_WAY
from apps.environments.runs.deadlines import LONGEST_RUN
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from trimtab_agent.shared import runs
from trimtab_agent.shared.text import quoted

MOST_NAMED = 3
_LONG_RUN = 10  # seconds
_CHANGING = (runs.CORRECTIVE, runs.UNKNOWN, runs.INTENTIONAL)
# A failed run may have changed some things first.
_CHANGED = Q(*(Q((f"counts__{state}__gt", 0)) for state in _CHANGING), _connector=Q.OR)


def strands(subject: Subject) -> Iterator[Strand]:
    hosts, lag = host_keys(subject), timedelta(seconds=LONGEST_RUN)
    reached = Admission.objects.filter(host__in=hosts, fetched=True).select_related("host", "rollout__environment")
    yield Strand(EntryKind.REVISION, reached.defer("rollout__variables"), "at", _describe_revision, changes=Q())
    told, of_drift = _worth_telling(hosts), Q(trigger=runs.DRIFT_TRIGGER)
    yield Strand(EntryKind.RUN, told.exclude(of_drift), "finished_at", _describe_run, _CHANGED, lag)
    yield Strand(EntryKind.DRIFT, told.filter(of_drift), "finished_at", _describe_run, _CHANGED, lag)
    yield from environment_actions(subject)


def harmed_hosts(finding: Finding) -> list[str]:
    """Of a halted rollout. They are not its `spans`, or silencing them would silence the halt."""
    if finding.kind != Kind.ROLLOUT_HALTED:
        return []
    halted = Rollout.objects.filter(environment__name=finding.environment, created_at__lte=finding.opened_at)
    harmed = Admission.objects.filter(rollout=halted.values("pk")[:1]).exclude(harm="")
    if finding.is_open:  # those of an earlier halt, which was resumed
        harmed = harmed.exclude(outcome=Admission.Outcome.EXCUSED)
    return list(harmed.values_list("host__name", flat=True))


def _worth_telling(hosts: list[int]) -> QuerySet[Run]:
    """Not those that found all in order, nor those that changed nothing and ended as the one before them did."""
    outer = {name: OuterRef(OuterRef(name)) for name in ("host", "source", "finished_at", "pk")}
    earlier = Run.objects.filter(host=outer["host"], source=outer["source"], finished_at__lte=outer["finished_at"])
    earlier = earlier.filter(Q(finished_at__lt=outer["finished_at"]) | Q(pk__lt=outer["pk"]))
    previous = earlier.order_by("-finished_at", "-pk").values("pk")[:1]
    repeated = Run.objects.filter(pk=previous, **{name: OuterRef(name) for name in ("state", "summary", "counts")})
    rows = Run.objects.filter(_CHANGED | ~Exists(repeated), host__in=hosts, state__in=runs.STATES)
    return rows.select_related("host").defer("logs", "error", "warnings").annotate(pushed_at=F("rollout__created_at"))


def _describe_revision(admission: Admission) -> Words:
    rollout = admission.rollout
    message = f" ({quoted(first_line(rollout.message))})" if rollout.message else ""
    text = f"Got revision {rollout.short_revision} of {rollout.environment}{message} from {rollout.created_by}."
    if admission.reported is None and rollout.state in UNDER_WAY:
        text += " Its run has not been reported yet."
    return Words(admission.host.name, text, rollout.get_absolute_url())


def _describe_run(run: Run) -> Words:
    """A failure's own words are left out of a change, since alerts copy that, and an erasure would miss the copy."""
    changed, pending, failed = (_resources(run, status) for status in (runs.CHANGED, runs.PENDING, runs.FAILED))
    if any(run.counts.get(state) for state in _CHANGING):
        verb = "put back" if run.state == runs.CORRECTIVE and not run.counts.get(runs.INTENTIONAL) else "changed"
        did = f"{verb} {changed or 'some resources'}"
        did += f", and failed at {failed or 'others'}." if run.state == runs.FAILED else "."
    elif run.state == runs.FAILED:
        did = f"failed: {run.summary}" if run.summary else "failed."
    else:
        did = f"left pending: {pending or 'some resources'}."
    took = f" It took {run.seconds:,.0f} s." if run.seconds >= _LONG_RUN else ""
    return Words(run.host.name, f"{_which(run)} {did}{took}", run.get_absolute_url(), run.state, _began(run))


def _which(run: Run) -> str:
    noun = "noop run" if run.noop else "run"
    if not run.is_own:
        return f"A Puppet {noun} in {run.environment}"
    reasons = {runs.DRIFT_TRIGGER: " after drift", runs.SERVICES_TRIGGER: " after a change in the catalog"}
    return f"A {noun}" + (f" of revision {run.short_revision}" if run.revision else reasons.get(run.trigger, ""))


def _resources(run: Run, status: str) -> str:
    """Files first: a restart mostly follows from one."""
    events = sorted(run.events, key=lambda event: event["type"].lower() not in runs.PATH_TYPES)
    names = list(dict.fromkeys((each["type"], each["path"]) for each in events if each["status"] == status))
    listed = ", ".join(f"{kind} {first_line(path)}" for kind, path in names[:MOST_NAMED])
    return listed + (f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else "")


def _began(run: Any) -> datetime:
    """Its times are by the host's clock. However slow that is, no run began before its revision was pushed."""
    began = run.finished_at - timedelta(seconds=min(run.seconds, LONGEST_RUN))
    return max(began, run.pushed_at or began)
