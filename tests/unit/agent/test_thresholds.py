import pytest

from trimtab_agent.services.thresholds import Streak
from trimtab_agent.shared.definitions import CheckDefinition

STATUS = {"p": "passing", "w": "warning", "c": "critical", "-": None}


@pytest.mark.parametrize(
    ("thresholds", "before", "results", "statuses"),
    [
        ((1, 1, 1), "p", "cpwcwp", "cpwcwp"),
        ((1, 3, 3), "p", "ccpccc", "pppppc"),
        ((1, 2, 4), "p", "ccccp", "pwwcp"),
        ((3, 1, 1), "c", "ppcpwp", "cccccp"),
        ((3, 1, 1), "p", "w", "w"),
        ((2, 1, 3), "c", "pcpp", "cccp"),  # a failure does not turn critical into warning
        ((3, 3, 3), "-", "pc", "pp"),  # the first result stands at once
        ((3, 3, 3), "-", "cp", "cc"),
    ],
)
def test_a_status_changes_once_enough_probes_in_a_row_agree(thresholds, before, results, statuses):
    names = ("success_before_passing", "failures_before_warning", "failures_before_critical")
    streak = Streak(CheckDefinition("a", "a", "tcp", **dict(zip(names, thresholds, strict=True))))
    status, seen = STATUS[before], ""

    for result in results:
        status = streak.status_after(STATUS[result], status)
        seen += status[0]

    assert seen == statuses
