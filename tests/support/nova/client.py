"""Real Keystone, Nova and Placement (see `rig/`), and the calls with which tests upset and judge them."""

import contextlib
import os
import secrets
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.support.fleet import client, unique
from tests.support.nova.rig.plan import FLAVORS, SERVICES, Plan, image_id
from tests.support.programs import Process, free_port, is_listening
from tests.support.waiting import until

ROOT = Path(__file__).parents[3]
VENV = Path(os.environ.get("TRIMTAB_TEST_NOVA", "/opt/trimtab-nova"))
HOST = "OS-EXT-SRV-ATTR:host"
_VERSIONS = {"compute": "compute 2.74", "placement": "placement 1.28"}
_PATIENCE = 300


def nova_process(module_and_arguments, log):
    """In Nova's Python, which finds the rig and the weigher."""
    if not (VENV / "bin/nova-manage").exists():
        pytest.skip(f"Nova is missing: run `tests/support/nova/install {VENV}`")
    env = {"PYTHONPATH": f"{ROOT}:{ROOT}/integrations/nova", "PYTHONWARNINGS": "ignore", "no_proxy": "127.0.0.1"}
    return Process([VENV / "bin/python", "-m", *module_and_arguments], log, env)


class Nova:
    """Hosts are h00, h01 and so on. Flavors are tiny, small and large, and any name is an image.

    clouds.yaml has `rig` (an admin), `rig-reader`, `rig-system-reader`, and `rig-alpha`, `rig-beta` and `rig-gamma`
    (members of those projects). `nova_conf` adds to nova.conf: {section: {option: value}}.
    """

    image_id = staticmethod(image_id)

    def __init__(self, folder, hosts=12, nova_conf=None):
        self.hosts = [f"h{number:02}" for number in range(hosts)]
        ports = {service: free_port() for service in SERVICES}
        self.plan = Plan(folder, ports, secrets.token_hex(12), self.hosts, nova_conf or {})
        self.auth_url, self.clouds_yaml = self.plan.url("identity"), folder / "clouds.yaml"
        self.env = {"OS_CLIENT_CONFIG_FILE": str(self.clouds_yaml), "no_proxy": "127.0.0.1"}
        self.process = nova_process(["tests.support.nova.rig", folder], folder / "rig.log")
        self._http = {service: client(self.plan.url(service)) for service in SERVICES}
        self._tokens, self._is_fresh = {}, True

    def __enter__(self):
        self.plan.folder.mkdir(parents=True, exist_ok=True)
        self.plan.save()
        self.process.start()
        try:
            control = self.plan.ports["control"]
            until(lambda: not self.process.running or is_listening(control), "Nova to start", _PATIENCE)
            assert self.process.running, self.process.output()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.stop()

    @contextlib.contextmanager
    def lent(self):
        """A clean cloud for one test. Between tests it is frozen, and takes no processor time."""
        self.process.send(signal.SIGCONT)
        try:
            self.reset()
            yield self
        finally:
            self.process.send(signal.SIGSTOP)

    def reset(self):
        """No server, allocation, fault or history is left, and every host is up and enabled."""
        self._tokens.clear()  # they last an hour
        if self._is_fresh:
            self._is_fresh = False
            return
        self.override_policy("{}")
        self._control("reset")
        for consumer in self.allocations():
            self.drop(consumer)
        for service in self.compute("GET", "os-services?binary=nova-compute")["services"]:
            if service["status"] != "enabled" or service["forced_down"]:
                self.compute("PUT", f"os-services/{service['id']}", {"status": "enabled", "forced_down": False})
        self._control("heartbeat")
        self.periodic()

    # OpenStack's own APIs

    def _login(self, project):
        if project not in self._tokens:
            named = {"name": project, "domain": {"id": "default"}}
            identity = {"methods": ["password"], "password": {"user": {**named, "password": self.plan.password}}}
            auth = {"identity": identity, "scope": {"project": named}}
            answer = self._http["identity"].post("auth/tokens", json={"auth": auth}).raise_for_status()
            self._tokens[project] = answer.json()["token"] | {"secret": answer.headers["X-Subject-Token"]}
        return self._tokens[project]

    def project_id(self, project):
        return self._login(project)["project"]["id"]

    def call(self, service, method, path, body=None, project="admin"):
        """As the user who has the project's name."""
        headers = {"X-Auth-Token": self._login(project)["secret"], "OpenStack-API-Version": _VERSIONS.get(service, "")}
        response = self._http[service].request(method, path, json=body, headers=headers)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def compute(self, method, path, body=None, project="admin"):
        return self.call("compute", method, path, body, project)

    def credential(self, access_rules=None, project="admin"):
        """An application credential, with its `id` and `secret`. A rule has a `service`, `method` and `path`."""
        wanted = {"name": unique("credential"), **({"access_rules": access_rules} if access_rules else {})}
        path = f"users/{self._login(project)['user']['id']}/application_credentials"
        return self.call("identity", "POST", path, {"application_credential": wanted}, project)[
            "application_credential"
        ]

    def shell(self, script, cloud="rig"):
        """Runs commands from the docs, with OpenStack's own `openstack` on the path. Returns their output."""
        env = os.environ | self.env | {"OS_CLOUD": cloud, "PATH": f"{VENV}/bin:{os.environ['PATH']}"}
        done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def servers(self):
        return self.compute("GET", "servers/detail?all_tenants=1")["servers"]

    def server(self, key):
        return self.compute("GET", f"servers/{key}")["server"]

    def providers(self):
        found = self.call("placement", "GET", "resource_providers")["resource_providers"]
        return {provider["name"]: provider["uuid"] for provider in found}

    def allocations(self):
        """Each consumer's host."""
        return {
            consumer: host
            for host, key in self.providers().items()
            for consumer in self.call("placement", "GET", f"resource_providers/{key}/allocations")["allocations"]
        }

    def boot(self, count=1, image="good", project="alpha", flavor="small", wait=True, **fields):
        """One after another. Returns each server's `id`, `status` and `host`. Only `admin` may give a `host`."""
        wanted = {"name": image, "imageRef": image_id(image), "flavorRef": flavor, "networks": "none", **fields}
        booted = []
        for _ in range(count):
            key = self.compute("POST", "servers", {"server": wanted}, project)["server"]["id"]
            booted.append(self.built(key) if wait else {"id": key, "status": "BUILD", "host": None})
        return booted

    def built(self, key):
        """Waits for a server's build to end. Changed counters then reach the scheduler, as if a minute had passed."""
        server = until(lambda: (now := self.server(key))["status"] != "BUILD" and now, "a build", 90, pause=0.5)
        self._control("settle", server=key)
        return {"id": key, "status": server["status"], "host": server.get(HOST)}

    def delete(self, key, wait=True):
        self.compute("DELETE", f"servers/{key}")
        until(lambda: not wait or key not in {server["id"] for server in self.servers()}, "a delete")

    def leak(self, host, project="alpha"):
        """Makes an allocation with no server, and returns its consumer."""
        consumer, owner = str(uuid.uuid4()), self._login(project)
        resources = dict(zip(("VCPU", "MEMORY_MB", "DISK_GB"), FLAVORS["small"], strict=True))
        body = {"allocations": {self.providers()[host]: {"resources": resources}}, "consumer_generation": None}
        body |= {"project_id": owner["project"]["id"], "user_id": owner["user"]["id"]}
        self.call("placement", "PUT", f"allocations/{consumer}", body, "service")
        return consumer

    def drop(self, consumer):
        """Deletes its allocation."""
        self.call("placement", "DELETE", f"allocations/{consumer}", project="service")

    # What no API shows or does

    def _control(self, name, **arguments):
        response = self._http["control"].post(name, json=arguments, timeout=_PATIENCE)
        assert response.is_success, response.json()
        return response.json()

    def truth(self):
        """For each host: `failed_builds`, the `stored` copy that the scheduler reads, `broken` and `running`."""
        return self._control("truth")

    def marked(self):
        """The hosts whose counter of failed builds is above 0."""
        return {host for host, truth in self.truth().items() if truth["failed_builds"]}

    def weights(self):
        """What Trimtab's weigher gives each host now, in a rig that has it."""
        return self._control("weights")

    def override_policy(self, text):
        """Nova reads the file again at its next request."""
        (self.plan.folder / "nova-policy.yaml").write_text(text)

    def image(self, name, mode="fail"):
        """Its builds `fail` and are retried, `abort` and are not, or are `ok`; or it is `missing`. Returns its ID."""
        assert mode in ("fail", "abort", "missing", "ok")
        self._control("image", image=image_id(name), mode=mode)
        return image_id(name)

    def break_host(self, host, mode="fail"):
        """Its builds `fail`, or its builds and deletes `hang`."""
        assert mode in ("fail", "hang")
        assert host in self.hosts
        self._control("host", host=host, mode=mode)

    def repair(self, host):
        self._control("host", host=host, mode=None)

    def stop_host(self, host):
        self._control("stop", host=host)

    def periodic(self):
        """Has each host report its resources and its counter, as Nova does each minute."""
        self._control("periodic")

    def archive(self):
        """As `nova-manage db archive_deleted_rows`."""
        self._control("archive")
