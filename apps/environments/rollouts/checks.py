"""What became of the checks that turned critical on a rollout's hosts."""

from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, Value, When

from apps.environments.models import Admission, Rollout
from apps.environments.models.hosts import IN_MAINTENANCE
from apps.findings.kinds import Kind
from apps.findings.models import Finding, FindingEvent

Outcome = Admission.Outcome


def _turned_critical(since: str) -> QuerySet[Finding]:
    """A subquery for admissions, given their field that holds the last event to pass over."""
    opened = FindingEvent.objects.filter(finding=OuterRef("pk"), kind=FindingEvent.Kind.OPENED)
    of_host = Finding.objects.filter(kind=Kind.CHECK_FAILING, host=OuterRef("host__name"))
    return of_host.filter(Exists(opened.filter(pk__gt=OuterRef(OuterRef(since)))))


def failing(since: str) -> QuerySet[Finding]:
    return _turned_critical(since).filter(state=Finding.State.OPEN)


def _uncured(rollout: Rollout) -> QuerySet[Finding]:
    ended = _turned_critical("last_stable_event").filter(state=Finding.State.RESOLVED).exclude(resolution="")
    return ended.filter(resolved_at__lte=rollout.completed_at) if rollout.completed_at else ended


def never_recovered(rollout: Rollout) -> str:
    """Says which checks stopped holding the rollout up only because they went away. Empty if none did."""
    ended = _uncured(rollout).order_by("pk")
    found = rollout.admissions.filter(Exists(ended))
    first = found.annotate(subject=ended.values("subject")[:1], how=ended.values("resolution")[:1]).first()
    if first is None:
        return ""
    more = found.count() - 1
    rest = f" The same goes for checks on {more} more host{'s' * (more > 1)}." if more else ""
    what = f"{first.subject} on {first.host} was removed or put in maintenance while critical, and did not recover."
    return f"{what} {first.how}{rest}"


def with_shown_outcome(rollout: Rollout) -> QuerySet:
    """A host whose run went well has not passed while its checks say otherwise."""
    is_open = Q(outcome=Outcome.WAITING) if rollout.completed_at else Q(outcome__in=(Outcome.WAITING, Outcome.PASSED))
    cases = [When(is_open & IN_MAINTENANCE & Q(harm=""), then=Value("maintenance"))]
    if rollout.completed_at:  # it went on without this host
        cases.append(When(is_open, then=Value("unverified")))
    cases += [When(~Q(outcome=Outcome.PASSED), then=F("outcome")), When(~Q(harm=""), then=Value("failed"))]
    if rollout.completed_at is None:
        cases.append(When(Exists(failing("last_stable_event")), then=Value("waiting")))
    cases.append(When(Exists(_uncured(rollout)), then=Value("unverified")))
    return rollout.admissions.annotate(shown=Case(*cases, default=F("outcome")))
