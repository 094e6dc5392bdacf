"""A real server for a benchmark, on the stack that TRIMTAB_TEST_STACK names."""

import argparse
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.support.fleet import Server
from tests.support.stack import PRODUCTION, Postgres, Redis


@contextlib.contextmanager
def running_server(workers: int = 1, **settings: str) -> Iterator[Server]:
    with contextlib.ExitStack() as stack:
        env = dict(settings)
        if PRODUCTION:
            for name, kind in (("TRIMTAB_DATABASE_URL", Postgres), ("TRIMTAB_BROKER_URL", Redis)):
                env[name] = stack.enter_context(contextlib.contextmanager(kind.running)()).fresh_url()
        server = Server(Path(stack.enter_context(tempfile.TemporaryDirectory())), env, workers=workers)
        stack.callback(server.stop)
        yield server.start()


def add_workers_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, default=1, help="web processes (%(default)s, which release 1 needs)")
