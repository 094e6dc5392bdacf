"""The parser of a verb's arguments, and their types."""

import argparse
import sys
from typing import Any, NoReturn


class Parser(argparse.ArgumentParser):
    """Knows its verb's exit statuses: `misuse` for bad arguments, and `fault` for a failure.

    A verb whose 1 or 2 is an answer, such as "there are changes", gives other ones.
    """

    def __init__(self, *, misuse: int = 2, fault: int = 1, **options: Any) -> None:
        super().__init__(**options)
        self.misuse, self.fault = misuse, fault
        self.set_defaults(parser=self)

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(self.misuse, f"{self.prog}: error: {message}\n")


def count(text: str, most: int = 999_999) -> int:
    if not text.isdecimal() or len(text) > 6 or not 1 <= int(text) <= most:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to {most}")
    return int(text)
