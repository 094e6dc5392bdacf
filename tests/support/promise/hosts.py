"""A small fleet. Each host has a checked service from a file, a managed file and a simulated hypervisor."""

import contextlib
import json
import subprocess

from tests.support.compute import upload
from tests.support.fleet import AGENT, TRIMTAB
from tests.support.network import Target
from tests.support.waiting import until

NAMES = ("alder", "birch", "cedar", "hazel")
SIMULATED = "simulated://?vcpus=256&memory_mb=65536&disk_gb=5000"
PATIENCE = 180


class Host:
    def __init__(self, server, name, target):
        self.name, self.service, self.target = name, f"{name}-shop", target
        options = ("--configure", "--allow-plain-http", "--libvirt", SIMULATED)
        self.agent = server.new_agent(*options, name=name, hypervisor=True, environment="site")
        self.managed_folder = self.agent.data.with_name("etc")
        self.managed_folder.mkdir()
        check = {"http": target.url, "interval": "1s", "timeout": "30s"}
        self.service_file = self.agent.write_file(self.service, server.token(self.service), check=check)

    @property
    def group(self):
        file = {"type": "file", "path": str(self.managed_folder / "motd"), "content": self.name}
        return {"match": {"name": self.name}, "resources": [file]}

    def apply(self):
        """A run, as at the end of its interval. Returns whether it worked."""
        command = [AGENT, "apply", "--data", self.agent.data]
        return subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False).returncode in (0, 2)

    def restart(self, hypervisor=SIMULATED):
        process = self.agent.process
        process.stop()
        process.command[process.command.index("--libvirt") + 1] = hypervisor
        self.agent.start(connected=False)


@contextlib.contextmanager
def running_fleet(server):
    """Yields the hosts, and the name of a published image."""
    with contextlib.ExitStack() as stack:
        server.api("POST", "environments/", {"name": "site"})
        hosts = [Host(server, name, stack.enter_context(Target())) for name in NAMES]
        _push(server, {"resources": [], "groups": [host.group for host in hosts]})
        for host in hosts:
            host.agent.process.start()
        image = upload(server)

        def is_up(host):
            return (host.managed_folder / "motd").exists() and server.passing(host.service)

        until(lambda: all(map(is_up, hosts)), "the hosts", PATIENCE)
        until(lambda: sum(bool(row["vcpus"]["limit"]) for row in server.rows("hypervisors")) == len(hosts))
        yield hosts, image


def _push(server, manifest):
    (folder := server.folder / "site").mkdir()
    (folder / "site.yaml").write_text(json.dumps(manifest))
    client = {"TRIMTAB_URL": server.url, "TRIMTAB_TOKEN": server.admin_secret}
    subprocess.run([TRIMTAB, "env", "push", "site", folder], env=client, capture_output=True, check=True)
