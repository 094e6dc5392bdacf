"""`trimtab web`, `worker` and `beat`: the server's three processes. Each imports only what it runs."""

import contextlib
import gc
import logging
import os
import resource
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from importlib import import_module

import django

from apps.core import queues, sealing

SUPERVISED = "TRIMTAB_SUPERVISED"


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Modules live as long as the process, so the collector is spared them: now, in later passes and at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def set_up() -> None:
    from project.commands.keys import require_key

    django.setup()
    require_key()


def _stop_once_key_is_replaced() -> None:
    """Its supervisor then starts the process again, which reads the new key or says what is missing."""

    def wait() -> None:
        sealing.key_refused.wait()
        logging.getLogger(__name__).error("The database has another secret key now, so this process stops.")
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait, name="key-watch", daemon=True).start()


def run_web(host: str, port: int) -> None:
    with loading():
        from project.commands.endpoint import endpoint_for, listen
        from project.commands.prepare import describe_login, prepare

        # The port stays closed until it can answer, or a proxy would send it requests that another could serve.
        with listen(host, port) as probe:
            endpoint = endpoint_for(host, probe.getsockname()[1])
        endpoint.export()
        if not os.environ.get(SUPERVISED):
            password = prepare()
            print(f"Console  {os.environ['TRIMTAB_PUBLIC_URL']}", *describe_login(password), sep="\n", flush=True)
        else:
            set_up()

        from project.asgi import application
        from project.commands.renewal import Renewal
        from project.gateway.server import Server

        import_module("project.urls")  # or the first request would wait for it

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each agent holds a connection or two

    tls = endpoint.certificate.server_context() if endpoint.certificate else None
    application.chores.append(Renewal(endpoint, tls).chore)
    _stop_once_key_is_replaced()
    Server(application, listen(host, endpoint.port), tls).run()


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
        set_up()
        import_module("project.celery")
    _stop_once_key_is_replaced()
