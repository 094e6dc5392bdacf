"""The words for drift. They hold no value and no message of a resource, as those are for operators only."""

from collections.abc import Iterator

from apps.agents.models import Host
from apps.core.pages.cells import Button
from apps.core.questions import digest
from apps.environments import buttons
from apps.environments.observations import short_subject
from apps.findings.kinds import Kind
from apps.findings.observations import Cause, Observation, facts
from trimtab_agent.shared import drift, runs
from trimtab_agent.shared.drift import Difference, DriftReport

THE_REST = "other resources"
_TO_KEEP = "To keep the change, press Pause, and then put it in the manifest."
_REMEDIES = {
    drift.REPORT: f"The next run puts it back, and so does Correct now. {_TO_KEEP}",
    drift.CORRECT: f"The agent is putting it back, since the environment's on_drift is correct. {_TO_KEEP}",
    drift.NOOP: "The host is in noop, so nothing puts it back. Undo the change, put it in the manifest, or end noop.",
}


def of_report(host: Host, report: DriftReport) -> Iterator[Observation]:
    cause = _shared_cause(host, report)
    for difference in report.differences:
        yield _drifted(host, difference, report.policy, cause)
    if report.count > len(report.differences):
        yield Observation(
            Kind.RESOURCE_DRIFTED,
            host.place,
            subject=THE_REST,
            cause=f"More resources on {host} differ from its catalog than get a finding each.",
            remedy=f"{_remedy(report.policy)} To see them all, run there: trimtab-agent apply --noop",
            commands=["trimtab-agent apply --noop"],
            shared_cause=cause,
            actions=_buttons(host, report.policy),
            evidence=facts({"Drifted in all": f"{report.count:,}"}),
        )


def unwatched(host: Host, why: str) -> Observation:
    return Observation(
        Kind.DRIFT_UNWATCHED,
        host.place,
        subject=host.name,
        cause=f"Drift on {host} is seen late or not at all. {why}",
        remedy="Raise an inotify limit with sysctl; for another cause, see the agent's log. Runs still correct drift.",
        shared_cause=Cause(f"drift unwatched in {host.environment_id}"),
    )


def _shared_cause(host: Host, report: DriftReport) -> Cause:
    """All of a host's drift makes one alert, and so does the same drift on many hosts."""
    subjects = sorted(each.subject for each in report.differences)
    title = f"{report.count:,} resources have drifted on {host}" if report.count > len(subjects) else ""
    return Cause(f"drift of {digest(subjects)} in {host.environment_id}", title)


def _drifted(host: Host, difference: Difference, policy: str, shared_cause: Cause) -> Observation:
    first = difference.events[0]
    what = f"{'file' if first.type in ('line', 'ssh_authorized_key') else first.type} {difference.subject} on {host}"
    cause, remedy = f"The {what} {_how(difference)}.", _remedy(policy)
    if difference.is_stuck:
        cause += " A run has failed to put it right."
        remedy = f"The host's runs say why. Mend that, and press Correct now. {_TO_KEEP}"
    elif difference.corrections:
        cause = f"Something keeps changing the {what}: it has undone {difference.corrections} corrections."
        remedy = (
            "The agent waits longer after each. Stop whatever makes the change, or make the manifest agree with it."
        )
    origins = sorted({each.origin for each in difference.events} - {""})
    return Observation(
        Kind.RESOURCE_DRIFTED,
        host.place,
        subject=short_subject(difference.subject),
        cause=cause,
        remedy=remedy,
        shared_cause=shared_cause,
        actions=_buttons(host, policy),
        evidence=facts({"Declared at": ", ".join(origins)}),
    )


def _how(difference: Difference) -> str:
    first = difference.events[0]
    if first.status == runs.FAILED and not first.change:
        return "can no longer be compared with its catalog"
    if first.type in runs.PATH_TYPES and first.property == "ensure" and first.before == "absent":
        return "is missing"
    if all(each.property == "purge" for each in difference.events):
        return "holds what its catalog does not declare"
    names = ("a line" if each.type == "line" else each.property for each in difference.events)
    return f"differs from its catalog ({', '.join(dict.fromkeys(names))})"


def _remedy(policy: str) -> str:
    return _REMEDIES.get(policy, _REMEDIES[drift.REPORT])


def _buttons(host: Host, policy: str) -> list[Button]:
    return [] if policy == drift.NOOP else [buttons.correct_now(host), buttons.pause_host(host)]
