"""How a manifest gives a line of a file, and the pattern that finds it."""

import re

from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.text import is_one_line

LONGEST_LINE, LONGEST_MATCH = 16 * 1024, 1024
_POSIX_CLASS = re.compile(r"\[:[a-z]+:\]")


def read_line(form: Form) -> str:
    return _one_line(form, "line", LONGEST_LINE)


def read_match(form: Form) -> str:
    """It is compiled, and never run, as a pattern can be made to take any time."""
    match = _one_line(form, "match", LONGEST_MATCH)
    if _POSIX_CLASS.search(match):
        form.refuse("match", r"has a class like [[:space:]], which Python's patterns lack; write \s, \d, \w or a range")
    elif not _compiles(match):
        form.refuse("match", r"is not a regular expression; check its brackets, and put \ before a plain ( [ * + ?")
    elif match not in ("", "^$") and match.strip("^$()") in ("", ".", ".*", ".+"):
        form.refuse("match", "fits every line of the file; narrow it, or manage the whole file")
    return match


def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def _one_line(form: Form, key: str, longest: int) -> str:
    if (text := form.text(key)) is None:
        return ""
    form.refuse_odd_spaces(key)
    text = text.removesuffix("\n")  # as a YAML block ends
    if not text.strip() or not is_one_line(text.replace("\t", " ")) or len(text.encode()) > longest:
        form.refuse(key, f"must be one line of 1 to {longest} bytes; put text with a backslash in single quotes")
        return ""
    return text
