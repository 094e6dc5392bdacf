"""`trimtab-agent apply`."""

import argparse
import os
import signal
import sys

import msgspec

from trimtab_agent.cli import say_waiting
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.config.result import NO_REVISION, PAUSED, Result
from trimtab_agent.config.run_output import describe
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.shared.runs import FAILED


def apply(arguments: argparse.Namespace) -> int:
    result = _run(arguments)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    text = msgspec.json.format(msgspec.json.encode(result.as_json())) if arguments.json else describe(result).encode()
    sys.stdout.buffer.write(text + b"\n")
    return {FAILED: 1, PAUSED: os.EX_TEMPFAIL, NO_REVISION: os.EX_TEMPFAIL}.get(result.state, 0)


def _run(arguments: argparse.Namespace) -> Result:
    folder = ConfigData(arguments.data)
    if arguments.site:
        from trimtab_agent.cli import variables
        from trimtab_agent.config import local_run

        given = local_run.Given(dict(arguments.label), variables.gather(arguments.vars, arguments.var))
        return local_run.run(folder, arguments.site, arguments.noop, say_waiting, given)
    if arguments.var or arguments.vars or arguments.label:
        raise CannotRun("--var, --vars and --label need a SITE.yaml. In a run from the server, the server sets those.")
    from uuid import uuid4

    from trimtab_agent.config import reported_run

    return reported_run.run(folder, uuid4(), "apply", arguments.noop, say_waiting)
