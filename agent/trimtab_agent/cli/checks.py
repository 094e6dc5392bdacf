"""What the check commands share. They exit as a monitoring plugin does."""

import contextlib
import sys
import textwrap

from trimtab_agent.cli.arguments import COULD_NOT_TELL
from trimtab_agent.shared import looks

CLEAN, FOUND = 0, 2
_WIDTH = 100


def conclude(text: str, found: bool, coverage: looks.Coverage) -> int:
    """Prints the report, and returns the exit status."""
    with contextlib.suppress(BrokenPipeError):  # `| head` must not change the exit status
        print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)
    return FOUND if found else CLEAN if coverage == looks.OBSERVED else COULD_NOT_TELL


def indented(text: str, indent: str = "  ") -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
