"""The real Consul, which is the judge of wire behaviour."""

import json
import uuid

import httpx

from tests.support.fleet import ConsulCaller, client
from tests.support.programs import Process, free_port, peer_program
from tests.support.waiting import until


class ConsulNode(ConsulCaller):
    def __init__(self, folder, name, token, datacenter="dc1", dns_port=None, **settings):
        self.name, self.admin_secret, self.port, self.gossip_port = name, token, free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = client(self.url)
        ports = {"http": self.port, "serf_lan": self.gossip_port, "server": free_port(), "dns": -1, "serf_wan": -1}
        tokens = {"agent": token, **({"master": token} if settings.get("server") else {})}
        if dns_port:  # DNS reads with the default token
            ports["dns"], tokens["default"] = dns_port, token
        config = {
            "node_name": name,
            "datacenter": datacenter,
            "primary_datacenter": datacenter,
            "data_dir": str(folder / name),
            "bind_addr": "127.0.0.1",
            "client_addr": "127.0.0.1",
            "ports": ports,
            "disable_update_check": True,
            "disable_anonymous_signature": True,
            "acl": {"enabled": True, "default_policy": "deny", "tokens": tokens},
            **settings,
        }
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{name}.json"
        path.write_text(json.dumps(config))
        self.process = Process([peer_program("consul"), "agent", "-config-file", path], folder / f"{name}.log")

    def start(self):
        self.process.start()
        until(self._is_listed, f"Consul's node {self.name}")

    def _is_listed(self):
        if not self.process.running:
            assert 0 < self.process.output().count("panic:") < 3, self.process.output()
            self.process.start()  # 1.7.3 now and then panics as it starts
        try:
            health, entry = (self.call("GET", f"{part}/node/{self.name}") for part in ("health", "catalog"))
        except httpx.TransportError:
            return False
        # The leader lists a node first, and the node's own first sync then adds its addresses.
        return health.is_success and entry.is_success and health.json() and entry.json()["Node"]["TaggedAddresses"]


class Consul:
    """One durable server and, unless `agent` is false, one client agent. ACLs deny by default; `token` may do all."""

    def __init__(self, folder, agent=True, datacenter="dc1", dns_port=None, **agent_settings):
        self.token = str(uuid.uuid4())
        quick_election = {"raft_multiplier": 1}
        leading = {"server": True, "bootstrap": True, "performance": quick_election}
        self.server = ConsulNode(folder, "server", self.token, datacenter, dns_port, **leading)
        self.folder, self.datacenter, self.nodes = folder, datacenter, [self.server]
        self.agent = self.new_agent("client", **agent_settings) if agent else None
        self.server_url, self.agent_url = self.server.url, self.agent and self.agent.url

    def new_agent(self, name, **settings):
        """Not started yet."""
        joining = {"retry_join": [f"127.0.0.1:{self.server.gossip_port}"], "retry_interval": "1s"}
        self.nodes.append(ConsulNode(self.folder, name, self.token, self.datacenter, **joining, **settings))
        return self.nodes[-1]

    @property
    def server_pid(self):
        return self.server.process.pid

    @property
    def agent_pid(self):
        return self.agent and self.agent.process.pid

    def __enter__(self):
        try:
            for node in self.nodes:
                node.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            if node.process.running:
                node.process.kill()  # a graceful leave takes seconds, and nothing here is kept
