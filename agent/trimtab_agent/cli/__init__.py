"""The trimtab-agent command. Each subcommand's module is imported only when it is used, so that all start quickly."""

import importlib
import os
import sys

from trimtab_agent.cli.arguments import parser
from trimtab_agent.runtime.errors import CannotRun


def main() -> int:
    arguments = parser().parse_args()
    module, function = arguments.command
    try:
        return getattr(importlib.import_module(f"{__name__}.{module}"), function)(arguments) or 0
    except CannotRun as error:
        print(f"trimtab-agent: {error}", file=sys.stderr)
        return os.EX_CONFIG
    except KeyboardInterrupt:
        return 130
