"""The production stack's servers, started on free loopback ports."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.programs import PRODUCTION, Process, free_port, is_listening, program
from tests.support.waiting import until

__all__ = ["PRODUCTION", "Postgres", "Redis", "postgres_program", "read_only"]


def postgres_program(name):
    return program(name, "postgresql", sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))


class _Server:
    def __init__(self):
        self.port = free_port()
        self._numbers = itertools.count()

    @classmethod
    def running(cls, within=None):
        server, folder = cls(), Path(tempfile.mkdtemp(prefix="trimtab-stack-", dir=within))
        try:
            server.process = server.start(folder)
            try:
                until(server.is_ready, cls.__name__)
                yield server
            finally:
                server.process.stop(signal.SIGINT)
        finally:
            shutil.rmtree(folder)

    def kill(self):
        """With its children, which in PostgreSQL would finish their queries."""
        self.process.send(signal.SIGSTOP)  # so that it makes no more of them
        for child in self.process.pids[1:]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        self.process.kill()

    def start_again(self):
        """PostgreSQL refuses to start while a child of the last run lingers."""
        until(lambda: (self.process.running or self.process.start()) and self.is_ready(), type(self).__name__)


class Postgres(_Server):
    def start(self, folder):
        initdb, postgres = postgres_program("initdb"), postgres_program("postgres")
        options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        create = [initdb, "-D", "data", "-U", "trimtab", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **options)
        command = [postgres, "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        command += ["-c", "fsync=off"]  # no test cuts the power
        return Process(command, folder / "log", **options).start()

    def is_ready(self):
        try:
            psycopg.connect(self._url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def fresh_url(self):
        name = f"server_{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://trimtab@127.0.0.1:{self.port}/{name}"


@contextlib.contextmanager
def read_only(url):
    """As in a failover: every session ends, and those that are opened meanwhile can never write."""
    server, _, name = url.rpartition("/")
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        connection.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        yield
        connection.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")


class Redis(_Server):
    def start(self, folder):
        command = [program("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", self.port]
        return Process([*command, "--save", "", "--databases", 256], folder / "log", cwd=folder).start()

    def is_ready(self):
        return is_listening(self.port)

    def fresh_url(self):
        return f"redis://127.0.0.1:{self.port}/{next(self._numbers)}"
