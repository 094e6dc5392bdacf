"""A production install: nginx, two each of web, worker and beat, and a PostgreSQL, Redis and SMTP server of its own."""

import contextlib
import re

import redis

from tests.support.fleet import TRIMTAB, Server
from tests.support.migrated import fill_postgres
from tests.support.nginx import nginx
from tests.support.programs import Process, stop_together
from tests.support.smtp import MailServer, told_of
from tests.support.stack import Postgres, Redis
from tests.support.waiting import until

ON_CALL = "on-call@example.org"
START_SECONDS = 180


class Web(Server):
    """One of the cluster's web processes, asked directly."""

    def __init__(self, cluster, number):
        super().__init__(cluster.folder, cluster.env)
        self.web.log = cluster.folder / f"web-{number}.log"

    def wait_until_up(self):
        until(lambda: not self.web.running or self.is_healthy(), "a web process", START_SECONDS)
        assert self.web.running, self.web.output()


class Cluster(Server):
    """Calls go through nginx."""

    def __init__(self, folder, postgres, broker, smtp, env):
        self.postgres, self.redis, self.smtp = postgres, broker, smtp
        settings = {"DATABASE_URL": postgres.fresh_url(), "BROKER_URL": broker.fresh_url(), "HEARTBEAT": "5"}
        settings |= {"EMAIL_URL": smtp.url, "ALERT_TO": ON_CALL, "ALERT_GRACE": "0"}
        super().__init__(folder, {f"TRIMTAB_{name}": value for name, value in settings.items()} | env)
        self.webs = [Web(self, number) for number in range(2)]
        self.workers, self.beats = (
            [Process([TRIMTAB, kind, "--data", self.data], folder / f"{kind}-{n}.log", self.env) for n in range(2)]
            for kind in ("worker", "beat")
        )
        self.nginx = self._nginx()

    def _nginx(self):
        servers = "".join(f"server 127.0.0.1:{web.port} max_fails=0;" for web in self.webs)
        http = f"""
            upstream web {{ {servers} }}
            server {{ listen 127.0.0.1:{self.port};
              location / {{ proxy_pass http://web; proxy_http_version 1.1; proxy_read_timeout 11m; }} }}"""
        return nginx(self.folder, http)

    @property
    def processes(self):
        return [self.nginx, *(each.web for each in self.webs), *self.workers, *self.beats]

    def start(self):
        for each in self.webs:  # together, so that they race to migrate
            each.web.start()
        until(lambda: any(each.is_healthy() for each in self.webs), "the migrations", START_SECONDS)
        for process in (self.nginx, *self.workers, *self.beats):
            process.start()
        for each in self.webs:
            each.wait_until_up()
        until(lambda: self.is_healthy("/healthz/full"), "worker and beat", START_SECONDS)
        (route,) = self.rows("alert-routes")
        self.api("PATCH", f"alert-routes/{route['id']}/", {"ceiling": 100_000})  # so that each fault has its own mail
        return self

    def stop(self):
        try:
            self.stop_agents()
        finally:
            stop_together(self.processes)

    def all_rows(self, route):
        page = self.api("GET", f"{route}/?page_size=1000")
        rows = page["results"]
        while page["next"]:
            page = self.api("GET", f"{route}/?{page['next'].partition('?')[2]}")
            rows += page["results"]
        return rows

    def mails(self):
        """Oldest first: the word that leads each, such as CRITICAL, and the findings that it tells of."""
        return [(told.partition(":")[0], told) for told in map(told_of, self.smtp.mail_for(ON_CALL))]

    def workers_listening(self):
        with redis.Redis(port=self.redis.port, host="127.0.0.1") as broker:
            return sum(each["cmd"] == "brpop" for each in broker.client_list())

    def silent_beats(self, calls=300):
        """Those that send none of the broker's next so many messages. Each message names its sender's process."""
        silent = {beat.pid for beat in self.beats}
        with redis.Redis(port=self.redis.port, host="127.0.0.1") as broker, broker.monitor() as monitor:
            while silent and calls:
                call = monitor.next_command()  # the script's own commands also quote older messages
                if call["client_type"] != "lua" and (sender := re.search(r"gen(\d+)@", call["command"])):
                    silent.discard(int(sender[1]))
                calls -= 1
        return silent


@contextlib.contextmanager
def running_cluster(folder, env=None, database_folder=None, migrated=False):
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(contextlib.contextmanager(Postgres.running)(database_folder))
        broker = stack.enter_context(contextlib.contextmanager(Redis.running)())
        smtp = MailServer().start()
        stack.callback(smtp.stop)
        cluster = Cluster(folder, postgres, broker, smtp, env or {})
        stack.callback(cluster.stop)
        if migrated:
            fill_postgres(cluster.env["TRIMTAB_DATABASE_URL"])
        yield cluster.start()
