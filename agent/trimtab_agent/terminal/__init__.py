"""The verbs of the trimtab command that only call a server's REST API, and so need nothing of the server's package."""

import argparse
import importlib
import io
import os
import signal
import sys

from trimtab_agent.system.rest_client import CallFailed, MayNotLook
from trimtab_agent.terminal import verbs
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.screen import complain, print_json

SERVER_VERBS = ("up", "web", "worker", "beat", "backup", "restore", "change-key", "manage", "simulate")


def main() -> int:
    if sys.argv[1:] and sys.argv[1] in SERVER_VERBS:
        complain(
            f"`{sys.argv[1]}` comes with the server's package, trimtab, and this is the agent's, trimtab-agent. "
            "Run it on the server, or `pip install .` from a checkout into another virtual environment."
        )
        return 1
    arguments = _parse()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a letter that the locale lacks must not hide a fault
    try:
        status = importlib.import_module(f"{__name__}.{arguments.command.replace('-', '_')}").run(arguments)
        sys.stdout.flush()
    except (CallFailed, CommandFailed) as error:
        _report_fault(error, arguments)
        return arguments.parser.fault
    except BrokenPipeError:  # as after `| head`. Python would flush again at its exit, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _report_fault(error: Exception, arguments: argparse.Namespace) -> None:
    message = str(error)
    if isinstance(error, MayNotLook) and arguments.parser.needs:  # the server cannot know what the look was for
        message = f"This needs {arguments.parser.needs}, and the token in TRIMTAB_TOKEN may not even look."
    complain(message)
    if arguments.json and arguments.command != "place":  # which has only ever printed an answer
        print_json({"result": "fault", "problems": message.split("\n")})


def _parse() -> argparse.Namespace:
    parser, _ = verbs.parser("Talks to the Trimtab server at TRIMTAB_URL, with the token in TRIMTAB_TOKEN.")
    arguments, rest = parser.parse_known_args()
    if rest and arguments.command == "secret":  # they may be the value
        arguments.parser.error("too many arguments; a secret's value comes from standard input")
    if rest:
        arguments.parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments
