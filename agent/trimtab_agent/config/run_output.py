"""A run's result as a person reads it."""

import shlex
from collections.abc import Iterator

import msgspec

from trimtab_agent.config.result import NO_REVISION, Result
from trimtab_agent.runtime.status import describe_counts
from trimtab_agent.shared.resources import BUILT_IN
from trimtab_agent.shared.runs import Event
from trimtab_agent.shared.text import one_line

LONGEST_VALUE = 200


def describe(result: Result) -> str:
    if result.paused and not (result.events or result.leftovers):
        return f"Nothing was run. {one_line(result.paused)}"
    lines = [line for event in result.events for line in _event_lines(event)]
    lines += [
        f"Left by {each.environment or 'a revision that never completed'}: {each.type} {each.path}: {each.why}"
        for each in result.leftovers
    ]
    lines += [f"Warning: {each}" for each in result.warnings]
    lines += [f"Error: {line}" for line in result.error.splitlines()]
    lines.append(_last_line(result))
    # What is on the host must not be able to steer the terminal.
    return "\n".join(one_line(line.expandtabs(4)) for line in lines)


def _event_lines(event: Event) -> Iterator[str]:
    line = f"{event.status:8} {event.type} {event.path}"
    if event.property:
        line += f", {event.property}"
    if values := _values(event):
        line += f": {values}"
    yield line + (f" ({event.change})" if event.change else "")
    message = f"{event.origin}: {event.message}" if event.origin and event.message else event.message
    yield from (f"         {each}" for each in (*message.splitlines(), *event.diff.splitlines()))


def _values(event: Event) -> str:
    values = event.before, event.after
    if values == (None, None) or (event.diff and event.property != "ensure"):
        return ""
    if event.type == "command":
        return _clipped(_command_line(event.after))
    if event.type not in BUILT_IN and event.property != "ensure":  # a plugin's 1 and "1" differ
        return " -> ".join(_clipped(msgspec.json.encode(each).decode()) for each in values)
    return " -> ".join(_clipped("none" if each is None else str(each)) for each in values)


def _command_line(words: list[str] | str) -> str:
    if isinstance(words, str):  # too long for an event, and cut already
        return words
    return words[2] if words[:-1] == ["/bin/sh", "-c"] else shlex.join(words)


def _clipped(text: str) -> str:
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}..."


def _last_line(result: Result) -> str:
    if result.paused:
        return f"Nothing else was run. {result.paused}"
    if result.error:
        return "The run failed."
    if result.state == NO_REVISION:
        return f"The environment {result.environment} has no revision for this host yet, so nothing was applied."
    source = f" of {result.environment} at {result.revision[:12]}" if result.revision else ""
    resources = f"{result.resources} resource{'' if result.resources == 1 else 's'}{source}"
    preview = " This was a preview (noop), so nothing was changed." if result.noop else ""
    outcome = describe_counts(result.state, result.counts).capitalize()
    return f"{outcome}; {resources} in {result.finished - result.started:.2f} s.{preview}"
