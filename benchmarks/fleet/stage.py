"""The server under load: its processes over TLS, what they use, and a console that is open on it."""

import contextlib
import os
import random
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import psycopg

from apps.core.limits import share_of_files
from benchmarks.fleet.plan import ENVIRONMENT, Plan, host_name
from benchmarks.fleet.shard import NICENESS
from tests.support.fleet import TRIMTAB, Server, client
from tests.support.nginx import nginx, self_signed, shipped_example
from tests.support.programs import Process, free_port
from tests.support.stack import PRODUCTION, Postgres, Redis
from tests.support.waiting import until

CONSOLE_SECONDS = 2.0
NGINX_WORKERS, NGINX_FILES = 3, 20_000


class _DurablePostgres(Postgres):
    """The tests' own does not wait for the disk."""

    def start(self, folder: Path) -> Any:
        self.process = super().start(folder)
        until(self.is_ready)
        self.process.stop(signal.SIGINT)
        self.process.command += ["-c", "fsync=on"]
        return self.process.start()


class Stage:
    def __init__(self, stack: contextlib.ExitStack, env: dict[str, str], workers: int, proxy: bool) -> None:
        env, self._postgres = {"TRIMTAB_TLS": "on", **env}, None
        if PRODUCTION:
            self._postgres = stack.enter_context(contextlib.contextmanager(_DurablePostgres.running)())
            env["TRIMTAB_DATABASE_URL"] = self._postgres.fresh_url()
            env["TRIMTAB_BROKER_URL"] = stack.enter_context(contextlib.contextmanager(Redis.running)()).fresh_url()
        self.server = Server(Path(stack.enter_context(tempfile.TemporaryDirectory())), env, "https", workers=workers)
        self.ca_file = self.server.data / "tls" / "ca.pem"
        self._nginx = self._put_behind_nginx(stack, workers) if proxy else None
        stack.callback(self.server.stop)
        self.server.start_web()

    def _put_behind_nginx(self, stack: contextlib.ExitStack, workers: int) -> Process:
        """The shipped example takes the server's port, and ends TLS."""
        server, web_port = self.server, free_port()
        self.ca_file, key = self_signed(server.folder)
        server.env |= {"TRIMTAB_TLS": "off", "TRIMTAB_TLS_CA": str(self.ca_file)}
        server.web = server.web_on(web_port, workers)
        # No process may open enough files for all of a large fleet, and `reuseport` shares it out evenly.
        example = shipped_example(server.folder, f"{server.port} reuseport", web_port, self.ca_file, key)
        files = share_of_files(1.0, most=NGINX_FILES)
        main = f"worker_processes {NGINX_WORKERS}; worker_rlimit_nofile {files};"
        main += f"events {{ worker_connections {files}; }}"
        proxy: Process = nginx(server.folder, example, main)
        # It would otherwise starve the generator, which is the other end of its own handshakes.
        proxy.command[:0] = ["nice", f"-n{NICENESS}"]
        stack.callback(proxy.start().stop)
        return proxy

    def _in_django(self, code: str) -> str:
        """Runs in the server's own checkout, whose models and routes may be another release's. Gives what it prints."""
        shell = [TRIMTAB, "manage", "--data", self.server.data, "shell", "--no-imports", "--command", code]
        return subprocess.check_output(shell, env=self.server.web.env, text=True)

    def fill(self, fleet: Plan) -> None:
        self._in_django(f"from benchmarks.fleet import filling, plan; filling.fill(plan.{fleet!r})")
        if PRODUCTION:  # as autovacuum would have, while a real fleet grew
            with psycopg.connect(self.server.env["TRIMTAB_DATABASE_URL"], autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE")

    def start_jobs(self) -> None:
        self.server.worker.start()
        self.server.beat.start()
        until(lambda: self.server.is_healthy("/healthz/full"), "worker and beat")

    def cpu_seconds(self) -> dict[str, float]:
        processes = {"web": self.server.web, "worker": self.server.worker, "nginx": self._nginx}
        processes["PostgreSQL"] = self._postgres and self._postgres.process
        return {name: cpu_seconds(*each.pids) for name, each in processes.items() if each and each.running}

    def memory_mb(self) -> float:
        """Of all web's processes. Pages that several share count once."""
        rollups = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in self.server.web.pids]
        return sum(int(each.partition("Pss:")[2].split()[0]) for each in rollups) * 1024 / 1e6

    def _log_in(self) -> httpx.Client:
        http = client(self.server.url)
        http.get("/login/")
        form = {"username": "admin", "password": self.server.admin_password}
        form["csrfmiddlewaretoken"] = http.cookies["trimtab_csrf"]
        if not http.post("/login/", data=form, headers={"Origin": self.server.url}).is_redirect:
            raise RuntimeError("The console refused the login.")
        return http

    def time_pages(self, rounds: int) -> dict[str, list[float]]:
        """Each page and API list that takes no argument, and the page of a host and of its environment."""
        plain = self._in_django("from tests.support.addresses import plain_paths; print(*plain_paths())").split()
        paths = [*plain, f"/hosts/{host_name(0)}/", f"/environments/{ENVIRONMENT}/"]
        seconds: dict[str, list[float]] = {path: [] for path in paths}
        with contextlib.closing(self._log_in()) as http:
            # Shuffled, or a round that lasts a heartbeat would meet its peak at the same page each time.
            for path in random.Random(0).sample(paths * rounds, len(paths) * rounds):
                seconds[path].append(http.get(path).raise_for_status().elapsed.total_seconds())
        return seconds

    @contextlib.contextmanager
    def open_console(self) -> Iterator[list[float]]:
        """Asks for the overview as its page does. Gives the seconds that each answer took."""
        http, closed = self._log_in(), threading.Event()
        seconds: list[float] = []

        def keep_looking() -> None:
            headers, began = {"HX-Request": "true"}, 0.0
            while not closed.wait(began + CONSOLE_SECONDS - time.monotonic()):
                began = time.monotonic()
                with contextlib.suppress(httpx.TransportError):
                    page = http.get("/", headers=headers)
                    if page.status_code == 502:  # nginx's word for a server that is away
                        continue
                    headers["X-Trimtab-Seen"] = page.raise_for_status().headers["X-Trimtab-Seen"]
                    seconds.append(time.monotonic() - began)

        looking = threading.Thread(target=keep_looking)
        looking.start()
        try:
            yield seconds
        finally:
            closed.set()
            looking.join()


def _stat(pid: int | str) -> list[str]:
    """The fields after the name. Empty once the process has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def cpu_seconds(*pids: int) -> float:
    """With that of their children that have ended."""
    return sum(int(ticks) for pid in pids for ticks in _stat(pid)[11:15]) / os.sysconf("SC_CLK_TCK")
