"""Many hosts that speak only when told to, and a view of the server's database. It serves for any release."""

import contextlib
import os
import sqlite3
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
import msgspec
import psycopg

from project.environment import SQLITE_FILE
from tests.support.fleet import TRIMTAB, Server
from trimtab_agent.shared import wire

ENVIRONMENT, CALLERS = "production", 4
_SECRET = _SESSION = "crowd"


class Crowd:
    """Its hosts go by number."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._http = httpx.Client(base_url=server.url + wire.PREFIX, trust_env=False, timeout=300)

    def send(self, host: int, call: str, message: object) -> httpx.Response:
        headers = {"Authorization": f"Bearer {UUID(int=host)}:{_SECRET}", wire.SESSION_HEADER: _SESSION}
        return self._http.post(call, content=msgspec.json.encode(message), headers=headers)

    def call(self, host: int, call: str, message: object) -> Any:
        """Tries again while the server is busy, as an agent does."""
        while (answer := self.send(host, call, message)).status_code == 503:
            time.sleep(0.2)
        return answer.raise_for_status().json()

    def join(self, host: int) -> None:
        key = self.server.join_secret(environment=ENVIRONMENT)
        self.call(host, "enrol", wire.Enrol(key, UUID(int=host), _SECRET, f"host-{host:06}", "machine", ""))
        self.call(host, "hello", wire.Hello(_SESSION, 1, "machine", "place", "", "1"))

    def copy_first(self, count: int) -> None:
        """Host 0 must be the only one. Its copies are 1 to `count`."""
        settings = {"TRIMTAB_DATA": str(self.server.data), "DJANGO_SETTINGS_MODULE": "project.settings"}
        command = [TRIMTAB.with_name("python"), Path(__file__).with_name("copy_host.py"), str(count)]
        subprocess.run(command, env=os.environ | self.server.env | settings, check=True)

    def beat(self, host: int) -> None:
        self.call(host, "heartbeat", wire.Heartbeat())

    def each(self, work: Callable[[int], object], hosts: Iterable[int]) -> None:
        with ThreadPoolExecutor(CALLERS) as pool:
            list(pool.map(work, hosts))

    def column(self, sql: str) -> list[Any]:
        with contextlib.closing(self._connect()) as database:
            return [row[0] for row in database.execute(sql).fetchall()]

    def _connect(self, patience: float = 60) -> Any:
        if url := self.server.env.get("TRIMTAB_DATABASE_URL"):
            return psycopg.connect(url, autocommit=True)
        return sqlite3.connect(self.server.data / SQLITE_FILE, patience, check_same_thread=False)

    @contextlib.contextmanager
    def lock_waits(self) -> Iterator[list[float]]:
        """Asks for the write lock twenty times a second. The longest wait is about the longest hold."""
        waits: list[float] = []

        def ask() -> None:
            began = time.monotonic()
            while not _takes_lock(database):
                time.sleep(0.002)
            waits.append(time.monotonic() - began)

        with contextlib.closing(self._connect(patience=0)) as database, repeating(ask, 0.05):
            yield waits


def _takes_lock(database: Any) -> bool:
    """And frees it. SQLite's own waiting sleeps for up to 100 ms, which would hide a short hold."""
    if isinstance(database, psycopg.Connection):
        return bool(database.execute("SELECT 1 FROM core_changeindex FOR UPDATE").fetchone())
    try:
        database.executescript("BEGIN IMMEDIATE; COMMIT")
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise
        return False
    return True


@contextlib.contextmanager
def repeating(work: Callable[[], object], seconds_between: float) -> Iterator[None]:
    """In a thread, whose error is raised at the end."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds_between):
            work()

    with ThreadPoolExecutor(1) as pool:
        repeats = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        repeats.result()
