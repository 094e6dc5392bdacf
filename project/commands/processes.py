"""`trimtab web`, `worker` and `beat`: the server's three processes. Each imports only what it runs."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import socket
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any, cast

import django

from apps.core import queues
from project import environment

SUPERVISED = "TRIMTAB_SUPERVISED"
STOP_SECONDS = 3  # for open requests to finish, and one more for each thousand polls to answer
LONGEST_STOP_SECONDS = 12  # then it still has time to store heartbeats before a supervisor kills it
ACCEPTED_AT_ONCE = 16  # uvloop takes one connection from each socket in a turn, and a large fleet makes turns long


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Modules live as long as the process, so the collector is spared them: now, in later passes and at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def run_web(host: str, port: int) -> None:
    with loading():
        import uvicorn

        from project.commands.endpoint import BACKLOG, TLS_BACKLOG, endpoint_for, listen
        from project.commands.prepare import describe_login, prepare

        # The port stays closed until it can answer, or a proxy would send it requests that another could serve.
        with listen(host, port) as probe:
            endpoint = endpoint_for(host, probe.getsockname()[1])
        endpoint.export()
        if not os.environ.get(SUPERVISED):
            password = prepare()
            print(f"Console  {os.environ['TRIMTAB_PUBLIC_URL']}", *describe_login(password), sep="\n", flush=True)

        from project.asgi import application
        from project.gateway.protocol import Protocol
        from project.gateway.tls_protocol import TlsProtocol

        import_module("project.urls")  # or the first request would wait for it

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each agent holds a connection or two

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            seconds = STOP_SECONDS + application.limits.polls.taken // 1000
            self.config.timeout_graceful_shutdown = min(seconds, LONGEST_STOP_SECONDS)
            application.feed.close()  # or parked polls would hold the stop up
            await super().shutdown(sockets)

    tls = endpoint.certificate.server_context() if endpoint.certificate else None

    def protocol(**options: Any) -> asyncio.Protocol:
        http = partial(Protocol, application.repeats, **options)
        return TlsProtocol(tls, http) if tls else http()

    config = uvicorn.Config(
        application,
        lifespan="on",
        http=cast(Any, protocol),
        ws="none",
        log_config=None,
        access_log=False,  # a token can be part of the URL
        server_header=False,
        backlog=TLS_BACKLOG if tls else BACKLOG,
        timeout_keep_alive=75,
        forwarded_allow_ips=environment.text("TRIMTAB_TRUSTED_PROXIES", "127.0.0.1,::1"),
    )
    listener = listen(host, endpoint.port)
    Server(config).run([listener, *(listener.dup() for _ in range(ACCEPTED_AT_ONCE - 1))])


def run_worker(served: Sequence[str] = queues.ALL) -> None:
    from celery.exceptions import SecurityWarning

    _set_up_celery()
    from project.celery import app, threads_for

    # Celery's warning is about pickled messages, and ours are JSON.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    logging.getLogger("celery.worker.consumer.consumer").addFilter(_lost_broker_in_one_line)
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.start(["--quiet", "worker", *alone, f"--queues={','.join(served)}", f"--concurrency={threads_for(served)}"])


def _lost_broker_in_one_line(record: logging.LogRecord) -> bool:
    """The worker connects again by itself, and a traceback would read as a crash."""
    if record.levelno == logging.WARNING and record.exc_info:
        record.msg, record.args, record.exc_info = f"{record.getMessage()} ({record.exc_info[1]})", (), None
    return True


def run_beat() -> None:
    _set_up_celery()
    from project.celery import app

    app.start(["--quiet", "beat"])


def _set_up_celery() -> None:
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    with loading():
        django.setup()
        import_module("project.celery")
