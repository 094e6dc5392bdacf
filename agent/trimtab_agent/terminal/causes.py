"""Prints what is wrong: one entry for one cause."""

from datetime import datetime

from trimtab_agent.system.rest_client import address_of
from trimtab_agent.terminal.answers import Action, Cause, Silence, Status
from trimtab_agent.terminal.screen import Toned, field, line, paragraph, state
from trimtab_agent.terminal.words import between, clipped, counted, time_left, utc

MOST_CAUSES = 20
LONGEST_TITLE, LONGEST_CAUSE = 200, 600  # a check's output can be in them


def print_causes(status: Status, for_the_rest: str) -> None:
    """`for_the_rest` is the command or option that shows those that were left out."""
    for cause in status.causes:
        line()
        _print_cause(cause, status.at)
    if more := status.cause_count - len(status.causes):
        line()
        line(Toned("strong", f"And {counted(more, 'more cause')}."), f"`{for_the_rest}` shows them. By kind, in all:")
        for each in status.kinds:
            line(" ", state(each.severity, each.severity.ljust(8)), f"{each.count:6,}", each.label)


def _print_cause(cause: Cause, now: datetime) -> None:
    marks = [f"ID {cause.id}", f"for {between(cause.since, now)}"]
    marks += [f"acknowledged by {cause.acknowledged_by}"] if cause.acknowledged_by else []
    marks += ["alerts held back"] if cause.quiet else []
    severity = cause.severity.upper().ljust(10)
    line(
        Toned("faint", severity) if cause.quiet else state(cause.severity, severity),
        Toned("strong", clipped(cause.title, LONGEST_TITLE)),
        f"({', '.join(marks)})",
    )
    paragraph("Cause", clipped(cause.cause, LONGEST_CAUSE))
    _print_reach(cause)
    for number, change in enumerate(cause.changes or []):
        paragraph("" if number else "Changed", f"{between(change.at, now)} ago: {change.text}")
    for number, step in enumerate(cause.steps):
        if step.text:
            paragraph("" if number else "Cure", step.text)
        if step.command:
            field("Command", Toned("strong", step.command))
    for action in sorted(cause.actions, key=lambda each: each.destroys):
        if action.route and not _is_a_step(action, cause):
            command = f"trimtab cure {cause.id} {action.word}"
            field("Destroys" if action.destroys else "Command", Toned("strong", command))
    field("Page", address_of(cause.url))


def _is_a_step(action: Action, cause: Cause) -> bool:
    """A rollback has a verb of its own, which can follow it."""
    return action.word == "roll-back" and any(step.command.startswith("trimtab env rollback ") for step in cause.steps)


def _print_reach(cause: Cause) -> None:
    """A few findings are named, and many are counted."""
    if cause.finding_count <= 1 + len(cause.others):
        for number, title in enumerate(cause.others):
            paragraph("" if number else "With it", clipped(title, LONGEST_TITLE))
        return
    paragraph("Findings", ", ".join(cause.tally).replace("\N{MULTIPLICATION SIGN}", "x"))
    more = cause.host_count - len(cause.hosts)
    if cause.hosts:
        paragraph("Hosts", ", ".join(cause.hosts) + (f" and {more:,} more" if more else ""))


def describe_silence(silence: Silence, now: datetime) -> str:
    labels = [f"{key}={value}" for key, value in silence.labels.items()]
    scope = [silence.host, *labels, silence.environment and f"environment {silence.environment}", silence.kind]
    return (
        f"{', '.join(filter(None, scope))} until {utc(silence.ends_at)} ({time_left(now, silence.ends_at)} more), "
        f"by {silence.created_by}{f': {silence.reason}' if silence.reason else ''}"
    )
