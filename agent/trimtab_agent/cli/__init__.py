"""The trimtab-agent command. Each subcommand's module is imported only when it is used, so that all start quickly."""

import importlib
import os
import sys

from trimtab_agent.cli.arguments import COULD_NOT_TELL, parser
from trimtab_agent.runtime.errors import CannotRun


def main() -> int:
    try:
        arguments = parser().parse_args()
    except SystemExit as stop:
        if stop.code and {"check-consul", "check-openstack"} & set(sys.argv[1:]):
            return COULD_NOT_TELL  # argparse's 2 would read as "found something"
        raise
    module, function = arguments.command
    try:
        return getattr(importlib.import_module(f"{__name__}.{module}"), function)(arguments) or 0
    except CannotRun as error:
        print(f"trimtab-agent: {error}", file=sys.stderr)
        return os.EX_CONFIG
    except KeyboardInterrupt:
        return 130


def say_waiting() -> None:
    print("Waiting for the run that is under way.", file=sys.stderr)
