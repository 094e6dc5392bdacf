"""Says what went wrong in words that a viewer or a mail may have.

Puppet's message about a resource quotes its values and its command line, so only known phrases are taken from it.
"""

import re

from apps.puppet.parsing.events import reference
from apps.puppet.parsing.logs import LogLine
from trimtab_agent.shared import runs

FACTER_ERROR = "Facter logged an error"
_LONGEST = 600
_MOST_FACTS_NAMED = 5
_FACT = re.compile(r"""\bfact[= ]['"]([\w.:-]{1,100})['"]""")
_ABOUT_THE_CATALOG = re.compile(
    r"Could not retrieve (catalog|local facts)|Failed to apply catalog|Found \d+ dependency"
)
_WRAPPING = re.compile(r"Error 500 on SERVER: |Server Error: |Error while evaluating an? [A-Z][\w ]{0,40}, ")
# Where a catalog's error quotes a value: a type's own complaint, a mismatch, a conversion, and a password in a URL.
_VALUE = re.compile(
    r"(Parameter \w+ failed on [\w:]+\[.*?\]: |Invalid value |Munging failed for value |, got (?=['\"]))"
    r".*?(?= \(file: |$)"
    r"|(The (?:value|string) )'.*'(?= cannot be converted)"
    r"|(://[^/:@ ]*:)[^/@ ]*(?=@)"
)
_HARMLESS = re.compile(
    r"returned \d+(?: instead of one of \[[\d, ]{1,40}\])?"
    r"|Permission denied|Operation not permitted|No such file or directory|No space left on device"
    r"|Read-only file system|(?:Is|Not) a directory|Connection refused|Command exceeded timeout"
    r"|Could not find (?:command|user|group|a suitable provider)|Unable to locate package"
    r"|Could not retrieve (?:information from environment|file metadata)|Could not (?:start|stop|restart|prefetch)"
    r"|Failed to generate additional resources|Failed to call refresh"
    r"|invalid byte sequence|part of a dependency cycle"
)


def catalog_error(errors: list[LogLine], *, applied_nothing: bool) -> str:
    """Why there was no new catalog, or the run broke off."""
    own = [line.message for line in errors if not line.resource and not line.is_diff]
    known = [message for message in own if _ABOUT_THE_CATALOG.match(message)]
    first = next(iter(known or (own if applied_nothing else ())), "")
    first_line = _WRAPPING.sub("", first.strip().partition("\n")[0])
    first_line = _VALUE.sub(r"\1\2\3…", first_line)[:_LONGEST].rstrip(".: ")
    return f"{first_line}." if first_line else "Puppet did not finish the run."


def resource_failure(events: list[runs.Event], errors: list[LogLine], failures: int) -> str:
    if first := next((event for event in events if event.status == runs.FAILED), None):
        more = f" (and {failures - 1} more)" if failures > 1 else ""
        said = first.message or next((line.message for line in errors if line.resource == reference(first)), "")
        return f"{reference(first)[:_LONGEST]} failed{_reason(said)}{more}."
    if errors:
        return f"{errors[0].resource[:_LONGEST] or 'Puppet'} logged an error{_reason(errors[0].message)}."
    return "Puppet counts a failure, but names none."


def facter_warnings(log: list[LogLine]) -> list[str]:
    """Puppet goes on without the fact, so the run has not failed."""
    messages = [line.message for line in log if line.is_error and line.is_from_facter]
    if not messages:
        return []
    facts = sorted({found[1] for message in messages if (found := _FACT.search(message))})
    named = f" for {', '.join(facts[:_MOST_FACTS_NAMED])}" if facts else ""
    more = " and more" if len(facts) > _MOST_FACTS_NAMED else ""
    return [f"{FACTER_ERROR}{named}{more}, so the catalog may have been compiled with facts missing."]


def _reason(message: str) -> str:
    found = _HARMLESS.search(message)
    return f": {found[0]}" if found else ""
