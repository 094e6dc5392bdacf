"""Runs on a throwaway host. It answers each line of JSON, on a connection or else on its standard streams."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import trimtab_agent.config.local_run  # noqa: F401 - once, as imports are slow in User-mode Linux
from trimtab_agent import cli


def shell(script, output):
    done = subprocess.run(["bash", "-ec", script], stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=False)
    return done.returncode


def agent(arguments, output):
    if (child := os.fork()) == 0:
        try:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            sys.argv = ["trimtab-agent", *arguments]
            status = cli.main()
            sys.stdout.flush()
            os._exit(status)
        except BaseException:
            traceback.print_exc()
        os._exit(70)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def write(files, _):
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
    return 0


def serve(requests, answers):
    for line in requests:
        verb, argument = json.loads(line)
        with tempfile.TemporaryFile() as output:
            status = {"shell": shell, "agent": agent, "write": write}[verb](argument, output)
            output.seek(0)
            print(json.dumps([status, output.read().decode(errors="replace")]), file=answers, flush=True)


if sys.argv[1:]:
    connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
    serve(connection.makefile("r"), connection.makefile("w"))
else:
    serve(sys.stdin, sys.stdout)
