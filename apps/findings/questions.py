"""The terms of the actions on findings."""

from apps.core.questions import define, listed
from apps.findings import actions
from apps.findings.groups import group_of
from apps.findings.models import Finding


def _regrouped(finding: Finding) -> str:
    members = [str(each) for each in sorted(group_of(finding).findings, key=lambda each: each.opened_at, reverse=True)]
    return f"The group has changed since you saw it. Open now, newest first ({len(members):,}): {listed(members)}."


def _muted_anew(finding: Finding) -> str:
    until = finding.muted_until
    return f"It has since been muted until {until:%Y-%m-%d %H:%M} UTC." if until else "It has been unmuted already."


define(
    actions.acknowledge,
    mark=lambda finding: finding.occurrences,
    changed=lambda finding: f"{finding} has cleared and come back since you saw it.",
    done=lambda finding: finding.acknowledged_at and f"{finding.acknowledged_by} has acknowledged it already.",
)
define(
    actions.acknowledge_group,
    mark=lambda finding: group_of(finding).mark,
    changed=_regrouped,
    done=lambda finding: (
        group_of(finding).is_acknowledged and f"{finding.acknowledged_by} has acknowledged it already."
    ),
)
define(actions.unmute, mark=lambda finding: finding.mute_mark, changed=_muted_anew)
