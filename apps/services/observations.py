"""The words for a service that is out of sync, and for an agent that cannot do its work."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from django.db.models import Q
from django.urls import reverse

from apps.agents.models import Host
from apps.agents.observations import absence, retire_button
from apps.core.actor import Role
from apps.core.models import Restore
from apps.core.pages.cells import Button
from apps.core.questions import digest
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Cause, Deliberate, Observation, comparison, facts
from apps.services.models import HostReport, Ruling, Service, Sync
from apps.services.verdicts import Claim, Credential, TokenState, judge
from trimtab_agent.shared import services as shared
from trimtab_agent.shared.acl import right
from trimtab_agent.shared.text import quoted

_SIDES = ("On the agent", "In the catalog")


def mark_of(service: Service) -> str:
    """A ruling is on a name, and the same row may since have been registered under another."""
    return f"{service.pk}.{digest(service.name_key)}"


def approval_mark(service: Service) -> str:
    """An approval lists a definition, so it must be the one that the operator saw."""
    return f"{mark_of(service)}.{digest(service.definition_digest)}"


def approve_button(service: Service) -> Button:
    url = reverse("api:service-approve", args=[service.pk])
    return Button("Approve", url, Role.OPERATOR).about(approval_mark(service))


def evict_button(service: Service, host: Host) -> Button:
    warning = (
        f"Evict every instance of {quoted(service.name)} on {host}? The name is refused there until you lift that."
    )
    return Button("Evict", reverse("api:service-evict", args=[service.pk]), Role.OPERATOR, warning).about(
        mark_of(service)
    )


def sync_button(host: Host) -> Button:
    return Button("Sync now", reverse("api:host-sync", args=[host.name]), Role.OPERATOR)


def about_sync(host: Host, report: HostReport, troubled: Iterable[tuple[Service, Claim]]) -> Iterator[Observation]:
    stale = set()
    keepers = {kept: problem.file for problem in report.file_problems() for kept in problem.kept}
    for row, claim in troubled:
        if row.sync == Sync.ORPHAN:
            yield _orphan(host, row)
        # Losing its agent cures nothing else that is wrong with a service, so this leaves that out of account.
        verdict = judge(claim)
        if verdict.sync == Sync.STALE:
            stale.add(row.service_id)
            yield _stale(host, row, verdict.reason, keepers[row.service_id])
            verdict = judge(replace(claim, file_problem=""))  # nor does a faulty file give its token a right
        if verdict.sync != Sync.IN_SYNC:
            yield _without_the_right(host, row, verdict.reason, claim.credential)
    for problem in report.file_problems():
        if stale.isdisjoint(problem.kept):
            yield _unreadable(host, problem)
    for each in report.own_trouble():
        shared_cause = Cause(f"impaired {each.subject}", f"Agents have trouble with their {each.subject}")
        yield Observation(Kind.AGENT_IMPAIRED, host.place, each.subject, each.cause, each.remedy, shared_cause)


def how_it_ended(finding: Finding) -> str:
    if finding.kind == Kind.AGENT_IMPAIRED:
        return ""
    rows = Service.objects.in_fleet().filter(host__name=finding.host)
    row = rows.filter(service_id=finding.subject).first()
    if row is None and finding.subject.startswith("/"):
        from_it = rows.filter(Q(file__endswith=finding.subject) | Q(file__startswith=f"{finding.subject}/"))
        return "" if from_it.exists() else Deliberate("No service comes from this file now.")
    if row is None:
        return Deliberate("The agent no longer has this service.")
    if row.granted:
        return ""
    evictions = Ruling.objects.filter(host=row.host, name_key=row.name_key, decision=Ruling.Decision.EVICTED)
    ruling = evictions.first()
    return Deliberate(f"It was evicted by {ruling.decided_by}." if ruling else "It is no longer in the catalog.")


def _described(service: shared.Service) -> dict[str, object]:
    return {
        "Name": service.name,
        "Address": service.address or "the host's",
        "Port": service.port or "none",
        "Tags": ", ".join(service.tags) or "none",
    }


def _without_the_right(host: Host, row: Service, reason: str, credential: Credential) -> Observation:
    needed = right("service", "write", row.name)
    cure = f"put a token with {needed} in {row.file}" if row.file else f"register it again with {needed}"
    if credential.state == TokenState.ACTIVE:
        cure = f"add {needed} to a policy of the token {credential.label}"
    shared_cause = Cause(reason, f"{quoted(row.name)}: {credential.shortfall(row.name)}")
    if credential.state not in (TokenState.ABSENT, TokenState.UNKNOWN):
        what = {TokenState.DELETED: "was deleted", TokenState.EXPIRED: "has expired"}.get(
            credential.state, "lacks rights"
        )
        shared_cause = Cause(f"token {row.token_digest}", f"The token {credential.label} {what}")
    elif credential.state == TokenState.UNKNOWN and Restore.holding():
        shared_cause = Cause("restore", "The restored backup is older than these services' tokens")
    token = credential.label if credential.state != TokenState.ABSENT else "none"
    held = _described(row.report().service)
    asked = {"Listed": "wants to be", **held, "Token": token or "unknown", "Right": f"needs {needed}"}
    lapse = {TokenState.DELETED: "deleted", TokenState.EXPIRED: "expired"}.get(credential.state)
    if row.granted:
        asked["Listed"] = "yes"
    found = {"Listed": "yes", **_described(row.listing().service)} if row.granted else {"Listed": "no"}
    found |= {"Token": f"{token}, {lapse}" if lapse else asked["Token"], "Right": "not given"}
    remedy = f"Approve it on this host, or {cure}. If it should not run here, evict it."
    if row.last_allowed:
        remedy += " Approving lists the change. Until then its health comes from the changed checks."
    return Observation(
        Kind.SERVICE_UNAUTHORIZED if row.granted else Kind.SERVICE_ZOMBIE,
        host.place,
        row.service_id,
        cause=reason,
        remedy=remedy,
        shared_cause=shared_cause,
        actions=[approve_button(row), evict_button(row, host), *([sync_button(host)] if row.file else [])],
        evidence=comparison(_SIDES, asked, found),
        service=row.name,
    )


def _orphan(host: Host, row: Service) -> Observation:
    return Observation(
        Kind.SERVICE_ORPHAN,
        host.place,
        row.service_id,
        cause=row.reason,
        remedy=f"Join {host} again with a new token, or retire it. Until then the service is not served as passing.",
        shared_cause=absence(host, None),
        actions=[retire_button(host)],
        evidence=comparison(
            _SIDES, {"Listed": "no agent says so"}, {"Listed": "yes", **_described(row.listing().service)}
        ),
        service=row.name,
    )


def _stale(host: Host, row: Service, reason: str, faulty: str) -> Observation:
    last_good = {"File": "its last good version", **_described(row.report().service)}
    return Observation(
        Kind.SERVICE_STALE,
        host.place,
        row.service_id,
        cause=reason,
        remedy=f"Correct {faulty}. The agent takes up the change by itself.",
        shared_cause=_faulty_file(faulty),
        actions=[sync_button(host)],
        evidence=comparison(_SIDES, {"File": "cannot be used"}, last_good),
        service=row.name,
    )


def _unreadable(host: Host, problem: shared.FileProblem) -> Observation:
    """A file that yields no service has no ID to go by, so the file itself is the subject."""
    return Observation(
        Kind.SERVICE_ZOMBIE,
        host.place,
        problem.file[-shared.MAX_CHECK_ID :],
        cause=f"What {problem.file} defines is not in the catalog, because the file is faulty: {problem.message}",
        remedy=f"Correct {problem.file}. The agent takes up the change by itself.",
        shared_cause=_faulty_file(problem.file),
        actions=[sync_button(host)],
        evidence=facts({"File": problem.file, "Problem": problem.message}),
    )


def _faulty_file(path: str) -> Cause:
    return Cause(f"file {path}", f"{path} is faulty")
