#!/usr/bin/env python
"""Django's commands in a checkout. `trimtab manage` does the same anywhere."""

import os
import sys

from django.core.management import execute_from_command_line

from project.commands.processes import set_up
from trimtab_agent.terminal.errors import CommandFailed

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "project.settings")
    try:
        set_up()
    except CommandFailed as error:
        sys.exit(str(error))
    execute_from_command_line(sys.argv)
