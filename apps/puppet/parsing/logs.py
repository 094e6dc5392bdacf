"""A report's log, and the diffs in it."""

import re
from typing import Any

import msgspec

from apps.puppet.parsing import values
from trimtab_agent.shared.runs import LONGEST_DIFF

MOST_LINES = 1000
DIFF_DROPPED = "(a diff, which this server does not keep)"
_ERRORS = ("err", "alert", "emerg", "crit")
_DIFF = re.compile(r"^--- .*\n\+\+\+ |^@@ -\d", re.MULTILINE)
_RESOURCE = re.compile(r"(?:^|/)([A-Z][\w:]*\[)")


class LogLine(msgspec.Struct, frozen=True):
    level: str
    source: str
    message: str
    is_diff: bool = False

    @property
    def is_error(self) -> bool:
        return self.level in _ERRORS

    @property
    def is_from_facter(self) -> bool:
        return self.source == "Facter"

    @property
    def resource(self) -> str:
        """The last in a source such as /Stage[main]/Web/File[/etc/motd]/content. Empty for Puppet's own lines."""
        starts = [found.start(1) for found in _RESOURCE.finditer(self.source)]
        return self.source[starts[-1] : self.source.rfind("]") + 1] if starts else ""


def read_line(entry: dict[str, Any], *, keep_diffs: bool) -> LogLine:
    level, source = values.word(entry.get("level")), values.line(entry.get("source"), 2 * values.LONGEST_VALUE)
    message = values.text(entry.get("message"), LONGEST_DIFF - 1)
    # With other `diff_args` a diff has no known form, but Puppet still starts it on a new line.
    if not (_DIFF.search(message) or (source.endswith("/content") and message.startswith("\n"))):
        return LogLine(level, source, values.text(message))
    return LogLine(level, source, message.lstrip("\n"), True) if keep_diffs else LogLine(level, source, DIFF_DROPPED)


def worth_keeping(lines: list[LogLine]) -> list[LogLine]:
    """In their order. Of too many, errors stay first and then warnings."""
    ranked = sorted(range(len(lines)), key=lambda at: (not lines[at].is_error, lines[at].level != "warning"))
    return [lines[at] for at in sorted(ranked[:MOST_LINES])]
