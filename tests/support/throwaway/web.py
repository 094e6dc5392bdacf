"""examples/web on one throwaway host, which is both its balancer and its app server."""

import contextlib
import subprocess
import sys

from tests.support.fleet import AGENT, TRIMTAB, unique
from tests.support.throwaway.hosts import ADDRESS, GATEWAY, REPOSITORY, booted, overlay_host, reaching
from tests.support.throwaway.packages import make_bare_of_nginx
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

    def env(self, verb, *arguments):
        """`trimtab env VERB` on the example's environment."""
        client = {"TRIMTAB_URL": self.server.url, "TRIMTAB_TOKEN": self.server.admin_secret}
        command = [TRIMTAB, "env", verb, self.environment, *arguments]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(command, env=client, text=True, **streams)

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

    def first_run(self, **fields):
        """Waits for one that has these fields."""

        def runs():
            rows = self.server.rows("runs", environment=self.environment)
            return [each for each in rows if fields.items() <= each.items()]

        return self.server.api("GET", f"runs/{until(runs, f'a run with {fields}', SECONDS_TO_CONVERGE)[-1]['id']}/")

    def answers(self):
        """Of four requests from outside the host: the ports that nginx tried for each, and the body."""
        self.host.below.write({"/run/ask.py": _ASK})
        lines = (line.split("|") for line in self.host.below.run(f"{sys.executable} -IS /run/ask.py").splitlines())
        return {(tuple(each.rpartition(":")[2] for each in tried.split(", ")), body) for tried, body in lines}

    def wait_until_served_by(self, *ports):
        """And by no other, not even as a first try."""
        expected = {((str(port),), f"Hello from throwaway:{port}") for port in ports}
        until(lambda: self.answers() == expected, f"nginx to use {ports}", SECONDS_TO_CONVERGE, pause=0.25)


@contextlib.contextmanager
def bare_host():
    """It runs systemd, and nginx is in its package repository."""
    with overlay_host() as below:
        make_bare_of_nginx(below)
        with booted(below) as host:
            yield host


@contextlib.contextmanager
def web_example(server, host):
    """Pushed, with the agent's first run begun."""
    web = Web(server, host)
    pushed = web.env("push", EXAMPLE)
    assert pushed.returncode == 0, pushed.stdout
    with reaching(host.below, server.port):
        web.start_agent()
        try:
            yield web
        finally:
            log = host.run("systemctl stop trimtab-agent; journalctl --unit trimtab-agent --output cat")
            print(log, file=sys.stderr)
    assert "Traceback" not in log
