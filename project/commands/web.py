"""`trimtab web`: granian's main process, and the web processes that it forks to share one port."""

import asyncio
import contextlib
import gc
import multiprocessing
import os
import resource
import signal
import socket
from collections.abc import AsyncIterator, Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connections
from granian import Granian
from granian.constants import HTTPModes, Interfaces, Loops, SSLProtocols
from granian.http import HTTP1Settings
from granian.log import LogLevels
from granian.utils.proxies import wrap_asgi_with_proxy_headers

from apps.core.limits import share_of_files
from project import environment, logs
from project.commands.endpoint import claim, endpoint_for
from project.commands.prepare import describe_login, prepare
from project.commands.processes import SUPERVISED, loading, set_up, stop_once_key_is_replaced
from project.commands.supervisor import end_with_parent

BACKLOG = 4096
IDLE_SECONDS = 75  # until the head of a connection's next request is here
LARGEST_HEAD = 64 * 1024
STOP_SECONDS = 8  # for open requests; Docker kills after 10
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
GC_THRESHOLDS = 50_000, 20, 100  # with Python's own, the collector would go over all parked polls again and again


def run_web(host: str, port: int, workers: int) -> None:
    """All is loaded before the fork, so that the processes share its memory and a dead one is replaced at once."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each agent holds a connection or two
    with claim(host, port) as (address, port), contextlib.ExitStack() as stack:
        with loading():
            endpoint = endpoint_for(host, port)
            endpoint.export()
            _prepare_database()
            django = get_wsgi_application()
            import_module("project.urls")  # or the first request would wait for it
            from apps.monitoring.tracing import Traced
            from project.commands.renewal import Renewal
            from project.gateway.app import Gateway
            from project.gateway.shared_index import SharedIndex

        main, shared_index = os.getpid(), SharedIndex()
        renewal = Renewal(endpoint, replace_processes=partial(os.kill, main, signal.SIGHUP))
        pem = stack.enter_context(renewal.serving())

        def load_application() -> Any:
            _begin_web_process(main)
            gateway = Gateway(django, shared_index=shared_index)
            gateway.chores.append(renewal.chore)
            gateway.while_serving = partial(_serving, port, gateway.feed.close)
            proxies = environment.text("TRIMTAB_TRUSTED_PROXIES", "127.0.0.1,::1")
            return partial(_unmapping_ipv4, wrap_asgi_with_proxy_headers(Traced(gateway), proxies))

        connections.close_all()  # none may be shared by a fork
        multiprocessing.set_start_method("fork")
        _server(address, port, workers, pem).serve(target_loader=load_application, wrap_loader=False)


def _prepare_database() -> None:
    if os.environ.get(SUPERVISED):
        set_up()
    else:
        password = prepare()
        print(f"Console  {os.environ['TRIMTAB_PUBLIC_URL']}", *describe_login(password), sep="\n", flush=True)


def _server(address: str, port: int, workers: int, pem: Path | None) -> Any:
    return Granian(
        "trimtab",
        address,
        port,
        interface=Interfaces.ASGI,
        loop=Loops.uvloop,
        http=HTTPModes.http1,
        websockets=False,
        workers=workers,
        respawn_failed_workers=True,
        workers_kill_timeout=STOP_SECONDS,
        backlog=BACKLOG,
        backpressure=share_of_files(0.95, most=200_000),  # connections; the other files are for the database and pages
        http1_settings=HTTP1Settings(header_read_timeout=1000 * IDLE_SECONDS, max_buffer_size=LARGEST_HEAD),
        ssl_cert=pem,
        ssl_key=pem,
        ssl_protocol_min=SSLProtocols.tls12,
        log_level=LogLevels.warning,
        log_dictconfig=logs.configuration(),
    )


def _unmapping_ipv4(application: Any, scope: Any, receive: Any, send: Any) -> Any:
    """On `[::]` granian takes IPv4 too, and names such a caller ::ffff:192.0.2.1. The catalog would list that."""
    if (client := scope.get("client")) and client[0].startswith("::ffff:"):
        scope["client"] = client[0].removeprefix("::ffff:"), client[1]
    return application(scope, receive, send)


def _begin_web_process(main: int) -> None:
    for number in STOP_SIGNALS:  # the main process's handlers would swallow them, until granian sets this one's
        signal.signal(number, signal.SIG_DFL)
    end_with_parent(signal.SIGKILL)
    if os.getppid() != main:
        raise SystemExit(1)
    stop_once_key_is_replaced(main)  # which holds the old key too
    gc.set_threshold(*GC_THRESHOLDS)


@contextlib.asynccontextmanager
async def _serving(port: int, release_polls: Callable[[], None]) -> AsyncIterator[None]:
    """What granian leaves undone. It would wait for parked polls when it stops, and for ever for a reader."""
    loop = asyncio.get_running_loop()

    def on_stop(granians_handler: Any, *arguments: Any) -> None:
        loop.call_soon_threadsafe(release_polls)
        granians_handler(*arguments)

    for number in STOP_SIGNALS:
        signal.signal(number, partial(on_stop, signal.getsignal(number)))
    timing_out = asyncio.create_task(_time_out_stalled_readers(port))
    yield
    timing_out.cancel()


async def _time_out_stalled_readers(port: int) -> None:
    """The kernel does it, for each connection of a listener with this option. granian opens that after the start-up."""
    milliseconds = int(1000 * settings.UPLOAD_STALL_SECONDS)
    while True:
        for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
            with contextlib.suppress(OSError):  # it is no socket, or has just been closed
                found = socket.socket(fileno=int(name))
                try:
                    if found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) and found.getsockname()[1] == port:
                        found.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
                        return
                finally:
                    found.detach()
        await asyncio.sleep(0.005)
