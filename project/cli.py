"""The trimtab command, as the server's package installs it."""

import sys

from trimtab_agent import terminal
from trimtab_agent.terminal.verbs import VERBS


def main() -> int:
    if sys.argv[1:] and sys.argv[1] in VERBS:
        return terminal.main()
    from project.commands import server  # Django loads only for the verbs that need it

    return server.main()
