"""`trimtab worker` and `beat`, and what they share with `web`. Each imports only what it runs."""

import contextlib
import gc
import logging
import os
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


def stop_once_key_is_replaced(pid: int) -> None:
    """Its supervisor then starts the process again, which reads the new key or says what is missing."""

    def wait() -> None:
        sealing.key_refused.wait()
        logging.getLogger(__name__).error("The database has another secret key now, so this process stops.")
        os.kill(pid, signal.SIGTERM)

    threading.Thread(target=wait, name="key-watch", daemon=True).start()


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
    stop_once_key_is_replaced(os.getpid())
