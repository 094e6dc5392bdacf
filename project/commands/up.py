"""`trimtab up`: the whole server and a local agent, in one command."""

import contextlib
import fcntl
import os
import shutil
import ssl
import sys
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from project.commands.endpoint import Endpoint, endpoint_for, listen
from project.commands.prepare import describe_login, prepare
from project.commands.processes import SUPERVISED, loading
from project.commands.supervisor import Child, Supervisor
from project.data_folder import data_folder
from trimtab_agent.shared.addresses import join_address
from trimtab_agent.terminal.errors import CommandFailed

START_SECONDS = 120
LOCK = "up.lock"
DEMO_MARK = ".trimtab-demo"


def up(
    host: str,
    port: int,
    *,
    workers: int,
    agent_http: str | None,
    agent_dns: str | None,
    with_agent: bool,
    demo: bool,
    libvirt: str | None = None,
) -> None:
    with _sole_owner(data_folder()):
        if demo:
            _begin_demo(data_folder())
        else:  # a folder that has been used in earnest is never emptied again
            (data_folder() / DEMO_MARK).unlink(missing_ok=True)
        with listen(host, port) as probe:
            endpoint = endpoint_for(host, probe.getsockname()[1])
        endpoint.export()
        with loading():
            password = prepare()
        supervisor = Supervisor()
        lines = [f"Console  {os.environ['TRIMTAB_PUBLIC_URL']}", *describe_login(password)]
        announced = False
        try:
            _start_server(supervisor, endpoint, workers)
            if demo:
                from project.commands.demo import start_fleet

                lines += start_fleet(supervisor, endpoint, libvirt)
            elif with_agent:
                from project.commands.local_agent import start_local_agent

                lines += start_local_agent(supervisor, endpoint, agent_http, agent_dns, libvirt)
            if endpoint.certificate and endpoint.certificate.ca:
                lines.append(f"TLS      join secrets pin {endpoint.certificate.ca}")
            if not supervisor.stopping:
                print("", "Trimtab is up. Ctrl-C stops it.", *(f"  {line}" for line in lines), "", sep="\n", flush=True)
                announced = True
            supervisor.run_until()
        finally:
            supervisor.stop()
            if password and not announced:
                print(*describe_login(password), sep="\n")


@contextlib.contextmanager
def _sole_owner(data: Path) -> Iterator[None]:
    with (data / LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandFailed(
                f"Trimtab is already running on {data}. Stop it, or give this one its own --data."
            ) from None
        yield


def _begin_demo(data: Path) -> None:
    """Each demo starts afresh, and can touch no real install: not its folder, its database or its broker."""
    contents = [path for path in data.iterdir() if path.name != LOCK]
    if contents and not (data / DEMO_MARK).exists():
        raise CommandFailed(f"{data} is not empty, and not a demo's folder. Give the demo its own --data.")
    (data / DEMO_MARK).write_text("This folder is a demo's. `trimtab up --demo` empties it at each start.\n")
    for path in contents:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != DEMO_MARK:
            path.unlink()
    for name in ("DATABASE_URL", "BROKER_URL"):
        os.environ.pop(f"TRIMTAB_{name}", None)
    os.environ.setdefault("TRIMTAB_HEARTBEAT", "2")  # so that the killed agent shows on the first screen


def _start_server(supervisor: Supervisor, endpoint: Endpoint, workers: int) -> None:
    trimtab = [sys.executable, "-m", "project"]
    bind = join_address(endpoint.host, endpoint.port)
    supervisor.start(Child("web", [*trimtab, "web", "--bind", bind, "--workers", str(workers)], {SUPERVISED: "1"}))
    supervisor.start(Child("worker", [*trimtab, "worker"]))
    supervisor.start(Child("beat", [*trimtab, "beat"]))
    if not supervisor.run_until(lambda: _is_healthy(endpoint), START_SECONDS) and not supervisor.stopping:
        raise CommandFailed(f"The server was not healthy after {START_SECONDS} s. Its log is above.")


def _is_healthy(endpoint: Endpoint) -> bool:
    # This asks our own child and sends it no secret, so the certificate need not name this address.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        opener.open(f"{endpoint.local_url}/healthz/full", timeout=2).close()
    except OSError:
        return False
    return True
