"""examples/web on one throwaway host, which is both its balancer and its app server."""

import contextlib
import subprocess
import sys
from pathlib import Path

from tests.support.fleet import AGENT, TRIMTAB, unique
from tests.support.throwaway.hosts import ADDRESS, GATEWAY, REPOSITORY, reaching
from tests.support.waiting import until

EXAMPLE = REPOSITORY / "examples/web"
DATA, CONFIGURATION = "/var/lib/trimtab-agent", "/etc/nginx/nginx.conf"
SECONDS_TO_CONVERGE = 240
_ASK = f"""
import http.client
for _ in range(4):
    connection = http.client.HTTPConnection("{ADDRESS}", timeout=20)
    connection.request("GET", "/")
    answer = connection.getresponse()
    print(answer.getheader("X-Upstream"), answer.read().decode().strip() if answer.status == 200 else "", sep="|")
"""


class Web:
    def __init__(self, server, host):
        self.server, self.host, self.environment, self.name = server, host, unique("web"), unique("web")

    def push(self, folder: Path, *options):
        client = {"TRIMTAB_URL": self.server.url, "TRIMTAB_TOKEN": self.server.admin_secret}
        command = [TRIMTAB, "env", "push", self.environment, folder, *options]
        return subprocess.run(command, env=client, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def start_agent(self):
        """Under the unit that Trimtab ships."""
        join = self.server.join_secret(environment=self.environment, labels={"app": "true", "balancer": "true"})
        options = f"--name {self.name} --configure --allow-plain-http --dns off"
        settings = f"SERVER=http://{GATEWAY}:{self.server.port}\nOPTIONS={options}\nTRIMTAB_JOIN={join}\n"
        self.host.write({"/etc/trimtab/agent.env": settings})
        self.host.run(f"""
            mkdir -p /opt/trimtab-agent/bin; ln -s {AGENT} /opt/trimtab-agent/bin/
            cp {REPOSITORY}/deploy/systemd/trimtab-agent.service /etc/systemd/system/
            systemctl start trimtab-agent
        """)

    def run_after(self, trigger):
        """Waits for the host's first run of that kind."""

        def runs():
            return [
                each for each in self.server.rows("runs", environment=self.environment) if each["trigger"] == trigger
            ]

        return self.server.api("GET", f"runs/{until(runs, trigger, SECONDS_TO_CONVERGE)[-1]['id']}/")

    def answers(self):
        """Of four requests from outside the host: the ports that nginx tried for each, and the body."""
        self.host.below.write({"/run/ask.py": _ASK})
        lines = (line.split("|") for line in self.host.below.run(f"{sys.executable} -IS /run/ask.py").splitlines())
        return {(tuple(each.rpartition(":")[2] for each in tried.split(", ")), body) for tried, body in lines}

    def wait_until_served_by(self, *ports):
        """And by no other, not even as a first try."""
        expected = {((str(port),), f"Hello from throwaway:{port}") for port in ports}
        until(lambda: self.answers() == expected, f"nginx to use {ports}", pause=0.1)


@contextlib.contextmanager
def web_example(server, host):
    """Pushed, with the agent's first run begun."""
    web = Web(server, host)
    pushed = web.push(EXAMPLE)
    assert pushed.returncode == 0, pushed.stdout
    with reaching(host.below, server.port):
        web.start_agent()
        try:
            yield web
        finally:
            log = host.run("systemctl stop trimtab-agent; journalctl --unit trimtab-agent --output cat")
            print(log)
            host.run("systemctl stop 'app@*' 'nginx*'")
    assert "Traceback" not in log
