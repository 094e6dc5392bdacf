"""Prints. Hosts and users write much of the text, and must not be able to steer the terminal."""

import sys

from trimtab_agent.shared.text import one_line


def say(text: str) -> None:
    if text:
        print(one_line(text), flush=True)


def complain(message: str) -> None:
    print("trimtab:", "\n".join(map(one_line, message.split("\n"))), file=sys.stderr)
