import contextlib
import json
import os
import signal

import psycopg

from tests.clients.installed import BIN, daemon, run
from tests.support.datacenters import rule
from tests.support.fleet import fetch
from tests.support.programs import free_port, is_listening
from tests.support.waiting import until

RULES = (
    rule("key_prefix", "service/db/", "write"),
    rule("session_prefix", "", "write"),
    rule("service", "db", "write"),
)


class Node:
    def __init__(self, name, agent, token, home, logs):
        self.name, self.home, self.log = name, home, logs / f"{name}.log"
        self.api_port, self.port, self.config = free_port(), free_port(), home / f"{name}.yml"
        api, address = f"127.0.0.1:{self.api_port}", f"127.0.0.1:{self.port}"
        consul = {"host": f"127.0.0.1:{agent.port}", "token": token}
        settings = {
            "scope": "db",
            "name": name,
            "consul": consul | {"register_service": True, "service_check_interval": "1s"},
            "restapi": {"listen": api, "connect_address": api},
            "bootstrap": {
                "dcs": {"ttl": 20, "loop_wait": 2, "retry_timeout": 9, "synchronous_mode": True},
                "initdb": ["no-sync", {"auth": "trust"}],
            },
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "bin_dir": str(BIN),
                "data_dir": str(home / name),
                "pgpass": str(home / f"{name}.pgpass"),
                "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "postgres"}},
                "parameters": {"unix_socket_directories": str(home), "fsync": "off"},
                "basebackup": [{"checkpoint": "fast"}, "no-sync"],
                "use_pg_rewind": True,
            },
            "watchdog": {"mode": "off"},
        }
        self.config.write_text(json.dumps(settings))

    def start(self, stack):
        self.process = stack.enter_context(daemon(self.home, self.log, "patroni", self.config))

    def crash(self):
        self.process.kill()
        postmaster = (self.home / self.name / "postmaster.pid").read_text().split()[0]
        os.kill(int(postmaster), signal.SIGQUIT)
        until(lambda: not is_listening(self.port), "PostgreSQL to end")

    def is_a(self, role):
        assert self.process.running, self.process.output()
        return fetch(self.api_port, f"/{role}").is_success

    def sql(self, statement):
        with psycopg.connect(f"postgresql://postgres@127.0.0.1:{self.port}/postgres") as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()


def test_two_patroni_nodes_elect_one_leader_and_fail_over(datacenter, agent, other_agent, home, tmp_path):
    token = datacenter.token(*RULES)
    nodes = [Node("one", agent, token, home, tmp_path), Node("two", other_agent, token, home, tmp_path)]

    def leader_with_a_standby():
        leaders = [node for node in nodes if node.is_a("primary")]
        return len(leaders) == 1 and any(node.is_a("synchronous") for node in nodes) and leaders[0]

    def wait_until_found_as_primary(node):
        until(lambda: agent.listed("db", "?passing&tag=primary") == [f"db/{node.name}"], "the primary's service")
        assert agent.call("GET", "kv/service/db/leader?raw").text == node.name

    with contextlib.ExitStack() as stack:
        for node in nodes:
            node.start(stack)
        first = until(leader_with_a_standby, "a leader and a standby")
        (second,) = set(nodes) - {first}
        wait_until_found_as_primary(first)
        first.sql("CREATE TABLE orders AS SELECT 1 AS number")

        first.crash()
        until(lambda: second.is_a("primary"), "the standby to take over")
        wait_until_found_as_primary(second)
        second.sql("INSERT INTO orders VALUES (2)")

        first.start(stack)
        assert until(leader_with_a_standby, "the old leader to follow") is second
        run(home, "patronictl", "-c", first.config, "switchover", "--force", "--candidate", first.name)
        until(lambda: leader_with_a_standby() is first, "the switchover")
        wait_until_found_as_primary(first)
        assert first.sql("SELECT number FROM orders ORDER BY 1") == [(1,), (2,)]

    assert not [node.log for node in nodes if "dcs/consul.py" in node.process.output()], "a traceback from its client"
