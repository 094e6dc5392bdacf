"""Either stack, with a handle on all that can be done to it."""

import contextlib
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass

from tests.support.cluster import ON_CALL, running_cluster
from tests.support.fleet import Server
from tests.support.smtp import MailServer
from tests.support.stack import read_only
from tests.support.surroundings import Disk, WallClock, small_disk

HEARTBEAT = 5
_SETTINGS = {"TRIMTAB_HEARTBEAT": str(HEARTBEAT), "TRIMTAB_ALERT_GRACE": "3", "TRIMTAB_ALERT_TO": ON_CALL}


@dataclass
class Install:
    server: Server
    processes: dict  # by kind
    stores: dict  # PostgreSQL and Redis
    smtp: MailServer
    clock: WallClock
    disk: Disk  # the database's
    read_only: Callable

    def restart_what_has_ended(self):
        """As systemd would."""
        for store in self.stores.values():
            store.start_again()
        for processes in self.processes.values():
            for process in processes:
                if not process.running:
                    process.start()


@contextlib.contextmanager
def embedded(folder):
    clock, smtp = WallClock(folder), MailServer().start()
    with contextlib.ExitStack() as stack:
        stack.callback(smtp.stop)
        disk = stack.enter_context(small_disk())
        env = _SETTINGS | clock.env | {"TRIMTAB_EMAIL_URL": smtp.url}
        server = Server(folder, env, migrated=True, data=disk.path / "data")
        stack.callback(server.stop)
        processes = {"web": [server.web], "worker": [server.worker], "beat": [server.beat]}
        yield Install(server.start(), processes, {}, smtp, clock, disk, lambda: _locked(server.data))


@contextlib.contextmanager
def production(folder):
    clock = WallClock(folder)
    with small_disk() as disk, running_cluster(folder, _SETTINGS | clock.env, disk.path, migrated=True) as cluster:
        processes = {"web": [each.web for each in cluster.webs], "worker": cluster.workers, "beat": cluster.beats}
        stores, url = {"postgres": cluster.postgres, "redis": cluster.redis}, cluster.env["TRIMTAB_DATABASE_URL"]
        yield Install(cluster, processes, stores, cluster.smtp, clock, disk, lambda: read_only(url))


@contextlib.contextmanager
def _locked(data):
    """An open file cannot be made read-only, so another process takes the write lock and keeps it."""
    with contextlib.closing(sqlite3.connect(data / "trimtab.sqlite3", timeout=60, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


STACKS = {"embedded": embedded, "production": production}
