"""The parser of a verb's arguments, and their types."""

import argparse
import re
import sys
from typing import Any, NoReturn

from trimtab_agent.shared.durations import parse_typed_duration

_DAY = 86400
_MOST_DAYS = 366


class Parser(argparse.ArgumentParser):
    """Knows its verb's exit statuses: `misuse` for bad arguments, and `fault` for a failure.

    A verb whose 1 or 2 is an answer, such as "there are changes", gives other ones. `needs` is the rights that
    it takes, if looking is not enough.
    """

    def __init__(self, *, misuse: int = 2, fault: int = 1, needs: str = "", **options: Any) -> None:
        super().__init__(**options)
        self.misuse, self.fault, self.needs = misuse, fault, needs
        self.set_defaults(parser=self)

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(self.misuse, f"{self.prog}: error: {message}\n")


def count(text: str, most: int = 999_999) -> int:
    if not text.isdecimal() or len(text) > 6 or not 1 <= int(text) <= most:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to {most}")
    return int(text)


def row_id(text: str) -> int:
    if not re.fullmatch("#?[1-9][0-9]{0,17}", text):
        raise argparse.ArgumentTypeError("must be a number, as `trimtab status` shows it")
    return int(text.removeprefix("#"))


def label(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError("must be KEY=VALUE")
    return text


def seconds(text: str) -> int:
    try:
        total = round(parse_typed_duration(text))
    except ValueError:
        raise argparse.ArgumentTypeError("must be a length of time such as 30m, 1h30m or 2d") from None
    if not 1 <= total <= _MOST_DAYS * _DAY:
        raise argparse.ArgumentTypeError(f"must be from 1s to {_MOST_DAYS}d")
    return total
