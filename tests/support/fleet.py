"""A real server and real agents, each in processes of its own, driven as a user would."""

import itertools
import json
import os
import re
import signal
import ssl
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.migrated import fill_if_empty
from tests.support.programs import Process, free_port, is_listening, open_files, stop_together
from tests.support.waiting import until

_PROGRAMS = Path(os.environ.get("TRIMTAB_TEST_PROGRAMS") or Path(sys.executable).parent)  # to try another release
TRIMTAB, AGENT = _PROGRAMS / "trimtab", _PROGRAMS / "trimtab-agent"
READ_ALL = 'service_prefix "" { policy = "read" }\nnode_prefix "" { policy = "read" }\n'
_numbers = itertools.count(1)
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_UNVERIFIED.check_hostname, _UNVERIFIED.verify_mode = False, ssl.CERT_NONE


def unique(word):
    return f"{word}-{next(_numbers)}"


def client(url):
    no_reuse = httpx.Limits(max_keepalive_connections=0)  # processes here get killed
    return httpx.Client(base_url=url, verify=_UNVERIFIED, trust_env=False, timeout=40, limits=no_reuse)


def fetch(port, path, **options):
    """503 until the program listens."""
    try:
        with client(f"http://127.0.0.1:{port}") as http:
            return http.get(path, **options)
    except httpx.TransportError:
        return httpx.Response(503)


@dataclass
class Token:
    id: str
    secret: str
    policy: str


class ConsulCaller:
    """Consul's API, on the server or on an agent. Calls carry the admin's token unless given another."""

    def call(self, method, path, token=..., **options):
        secret = self.admin_secret if token is ... else getattr(token, "secret", token)
        return self.http.request(method, f"/v1/{path}", headers={"X-Consul-Token": secret} if secret else {}, **options)

    def read(self, path, token=...):
        return self.call("GET", path, token).raise_for_status().json()

    def listed(self, name, query=""):
        return sorted(entry["Service"]["ID"] for entry in self.read(f"health/service/{name}{query}"))

    def passing(self, name):
        return self.listed(name, "?passing")

    def check_states(self, name):
        return [check["Status"] for check in self.read(f"health/checks/{name}")]


class Server(ConsulCaller):
    def __init__(self, folder, env=None, scheme="http", migrated=False, data=None, workers=1):
        """With `migrated`, a web process that would first find its database empty finds a migrated one."""
        self._wants_copy = migrated
        self.folder, self.data, self.port = folder, data or folder / "data", free_port()
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self.http = client(self.url)
        self.env = {"TRIMTAB_PUBLIC_URL": self.url, **(env or {})}
        self.web = self.web_on(self.port, workers)
        self.worker, self.beat = self.process("worker"), self.process("beat")
        self.agents = []

    def process(self, command, *arguments):
        return Process([TRIMTAB, command, "--data", self.data, *arguments], self.folder / f"{command}.log", self.env)

    def web_on(self, port, workers):
        several = ["--workers", workers] if workers > 1 else []  # release 1 has no such option
        return self.process("web", "--bind", f"127.0.0.1:{port}", *several)

    def start(self):
        self.start_web()
        self.worker.start()
        self.beat.start()
        until(lambda: self.is_healthy("/healthz/full"), "worker and beat")
        return self

    def start_web(self):
        if self._wants_copy:
            self._wants_copy = False
            fill_if_empty(self.data, self.env.get("TRIMTAB_DATABASE_URL"))
        self.web.start()
        until(lambda: not self.web.running or self.is_healthy(), "the web process")
        assert self.web.running, self.web.output()

    def web_processes(self):
        """Those that have their port open."""
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        listeners = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{self.port:04X}") and row[3] == "0A"}
        return [pid for pid in self.web.pids[1:] if listeners & open_files(pid)]

    def is_healthy(self, path="/healthz"):
        try:
            return self.http.get(path).is_success
        except httpx.TransportError:
            return False

    def stop_agents(self):
        stop_together(agent.process for agent in self.agents)
        agents, self.agents = self.agents, []
        assert not [agent.process.output() for agent in agents if "Traceback" in agent.process.output()]

    def stop(self):
        try:
            self.stop_agents()
        finally:
            stop_together([self.beat, self.worker, self.web])

    def logs(self):
        return "".join(path.read_text(errors="replace") for path in self.folder.rglob("*.log"))

    @property
    def admin_secret(self):
        return (self.data / "admin.token").read_text().strip()

    @property
    def as_admin(self):
        return {"Authorization": f"Bearer {self.admin_secret}"}

    @property
    def admin_password(self):
        return re.search(r"admin / (\S+)", self.logs()).group(1)

    def api(self, method, path, body=None):
        url = path if path.startswith("/") else f"/api/v1/{path}"
        response = self.http.request(method, url, json=body, headers=self.as_admin)
        assert response.is_success, f"{method} {url}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def rows(self, route, **filters):
        return self.api("GET", f"{route}/?{httpx.QueryParams(filters)}")["results"]

    def findings(self, **filters):
        return self.rows("findings", **{"state": "open", **filters})

    def finding(self, kind, **filters):
        """Waits for it."""
        (finding,) = until(lambda: self.findings(kind=kind, **filters), f"a {kind} finding")
        return finding

    def wait_until_clear(self, **filters):
        until(lambda: not self.findings(**filters), f"findings {filters} to resolve")

    def press(self, finding, label):
        (action,) = [action for action in finding["actions"] if action["label"] == label]
        return self.api(action["method"], action["url"])

    def token(self, *services, rules="", **fields):
        policy = unique("policy")
        rules += "".join(f'service {json.dumps(name)} {{ policy = "write" }}\n' for name in services)
        self.api("POST", "policies/", {"name": policy, "rules": rules})
        made = self.api("POST", "tokens/", {"description": policy, "policies": [policy], **fields})
        return Token(made["id"], made["secret"], policy)

    def delete(self, token):
        self.api("DELETE", f"tokens/{token.id}/")

    def join_secret(self, **fields):
        return self.api("POST", "join-tokens/", fields)["secret"]

    def new_agent(self, *arguments, name=None, url=None, join=None, env=None, **join_fields):
        """Not started yet."""
        secret = self.join_secret(**join_fields) if join is None else join
        agent = Agent(self, name or unique("host"), url or self.url, secret, arguments, env)
        self.agents.append(agent)
        return agent

    def agent(self, *arguments, **options):
        return self.new_agent(*arguments, **options).start()


class Agent(ConsulCaller):
    def __init__(self, server, name, url, join, arguments, env):
        self.server, self.name, self.port = server, name, free_port()
        folder = server.folder / unique("agent")
        self.data, self.config = folder / "data", folder / "services.d"
        self.config.mkdir(parents=True)
        self.http = client(f"http://127.0.0.1:{self.port}")
        command = [AGENT, "run", "--server", url, "--data", self.data, "--name", name, "--config-dir", self.config]
        command += ["--http", f"127.0.0.1:{self.port}", *(["--join", join] if join else []), *arguments]
        command += [] if "--dns" in arguments else ["--dns", "off"]
        self.process = Process(command, folder / "agent.log", env)

    @property
    def admin_secret(self):
        return self.server.admin_secret

    def start(self, connected=True):
        self.process.start()
        until(lambda: not self.process.running or is_listening(self.port), "the agent's API")
        assert self.process.running, self.process.output()
        until(lambda: self.is_connected() or not connected, "the agent to connect")
        return self

    def once_sure(self):
        """One that meets a server just after its start marks answers as stale, until its next heartbeat."""
        until(lambda: "X-Trimtab-Stale" not in self.call("GET", "catalog/nodes").headers, "an answer that is not stale")
        return self

    def is_connected(self):
        return bool(self.read("status/leader", token=None))

    def refusal(self):
        """Runs it to its end, and returns what it said."""
        assert self.process.start().wait() != 0
        return self.process.output()

    def register(self, name, token=..., **fields):
        return self.call("PUT", "agent/service/register", token, json={"Name": name, **fields})

    def add(self, name, token=..., **fields):
        """Registers it with a TTL check that passes."""
        response = self.register(name, token, **{"Check": {"TTL": "1h", "Status": "passing"}, **fields})
        assert response.status_code == 200, response.text

    def deregister(self, service_id, token=...):
        return self.call("PUT", f"agent/service/deregister/{service_id}", token)

    def mark(self, verb, service_id, token=..., note=""):
        return self.call("PUT", f"agent/check/{verb}/service:{service_id}", token, params={"note": note})

    def services(self):
        return self.read("agent/services")

    def write_file(self, name, token=None, **fields):
        service = {"name": name, **({"token": token.secret} if token else {}), **fields}
        path = self.config / f"{name}.json"
        path.write_text(json.dumps({"service": service}))
        return path

    def reload(self):
        self.process.send(signal.SIGHUP)

    def status(self, *arguments):
        command = [AGENT, "status", "--data", self.data, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    def sync_states(self):
        return {each["id"]: each["sync"] for each in json.loads(self.status("--json") or "{}").get("services", ())}
