"""What an agent says of drift between its runs. See docs/drift.md."""

from typing import Annotated

import msgspec

from trimtab_agent.shared.runs import Count, Event
from trimtab_agent.shared.services import Name, Text

MOST_DIFFERENCES = 20  # each is a finding; the rest are only counted
MOST_EVENTS = 10  # of one difference
MOST_SUBJECTS = 200
# What becomes of a difference. The first two are the values of an environment's `on_drift`.
REPORT, CORRECT, NOOP = "report", "correct", "noop"
Subjects = Annotated[tuple[Text, ...], msgspec.Meta(max_length=MOST_SUBJECTS)]


class Difference(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that differs about one path or name, as a preview would show it."""

    subject: Text
    events: Annotated[tuple[Event, ...], msgspec.Meta(min_length=1, max_length=MOST_EVENTS)]
    more_events: Count = 0
    is_stuck: bool = False  # a run has failed to put it right
    corrections: Count = 0  # if something keeps undoing them. It may be right at this instant.


class DriftReport(msgspec.Struct, frozen=True, omit_defaults=True):
    """The whole picture, in each new session and when it changes. With `paused` or `unknown` it proves nothing."""

    environment: Name = ""
    policy: Name = REPORT
    watched: Count = 0  # resources
    polled: Count = 0  # paths that inotify does not cover
    count: Count = 0  # of differences, listed or not
    differences: Annotated[tuple[Difference, ...], msgspec.Meta(max_length=MOST_DIFFERENCES)] = ()
    # What has become of subjects that earlier reports listed.
    cleared: Subjects = ()
    undecided: Subjects = ()  # it differs, but that may be a run's failure and no drift
    unmanaged: Subjects = ()
    paused: bool = False
    unknown: Text = ""  # why nothing could be compared
    impaired: Text = ""  # why drift is seen late or not at all, if no other finding says so
    pause_order: Name = ""  # the ID of the last that it has obeyed
    may_resume: bool = False  # its pause was ordered, and not set on the host
