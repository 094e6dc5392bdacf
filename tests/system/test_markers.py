"""No secret is shown anywhere, whatever goes wrong. See tests/support/markers.py."""

import base64
import json
import re
import subprocess

import pytest

from tests.support import puppet_reports
from tests.support.compute import add_hypervisor, launch, reach, upload
from tests.support.fleet import AGENT, READ_ALL, TRIMTAB, client
from tests.support.key_rows import LOCKING
from tests.support.markers import Crawl, Markers, logged_in
from tests.support.openstack_boots import BootableCloud
from tests.support.pagers import PagerDuty
from tests.support.receiver import Receiver
from tests.support.smtp import body
from tests.support.stand_in_consul import StandInCluster
from tests.support.waiting import until
from trimtab_agent.runtime import identity
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.shared.credentials import split_join_secret

# The only places that show a marker, by design. Each must show it, which proves that the search can find one.
SHOWN = {
    # As in Consul, this call repeats the token that it was made with.
    **{f"{role}'s token": f"{role} GET /v1/acl/token/self" for role in ("admin", "operator", "viewer")},
    "deploy token": "deployer GET /v1/acl/token/self",
    "kept secret": r"admin (GET|PUT) /v1/acl/(tokens|token/\{pk\})",
    "key's value": r"admin (GET|POST) (/keys/\{id\}/(edit/)?|/api/v1/keys/\{id\}/value/)",
    "variable": r"admin (GET|PATCH|POST) (/api/v1/environments/(\{name\}/(pause/)?)?|/environments/\{name\}/edit/)"
    "|admin GET /api/v1/settings/",
    "puppet parameter": r"(admin|deployer) \w+ (/api/v1)?/puppet/(classes|enc)/.*",
    "external check's header": "admin GET /v1/health/state/",
    "puppet diff": r"(operator|admin) GET (/api/v1)?/runs/\{pk\}/",
    "unreadable report": r"(operator|admin) GET /api/v1/puppet/unreadable-reports/\{pk\}/body/",
    "unmarked content": r"(operator|admin) GET (/api/v1)?/(runs|rollouts)/\{pk\}/(diff/)?",
}
PLUGIN = """import pathlib, subprocess
def facts():
    found = pathlib.Path({conf!r})
    return {{"db": found.read_text() if found.exists() else ""}}
def read(name):
    return None if name == "broken" else {{"password": pathlib.Path({conf!r}).read_text()}}
def write(name, properties):
    subprocess.run(["false", "--password", {password!r}[::-1], pathlib.Path({conf!r}).read_text()], check=True)
"""
OPS = "markers@example.org"


class Fleet:
    """web-1 stays in prod with a failing service, and web-2 moves to staging."""

    def __init__(self, server, mark, root, target):
        self.server, self.mark, self.root, self.target = server, mark, root, target
        self.hosts = ("web-1", "web-2")
        self.agents = [
            server.agent("--configure", "--allow-plain-http", "--enable-script-checks", name=host, environment="prod")
            for host in self.hosts
        ]
        until(lambda: all(server.api("GET", f"hosts/{host}/configuration/")["managed"] for host in self.hosts))
        for host in self.hosts:
            (root / host).mkdir()

    def file(self, host, name, **fields):
        return {"type": "file", "path": str(self.root / host / name), **fields}

    def push(self, *extra, is_marked=True):
        mark, conf = self.mark, str(self.root / "web-1/db.conf")
        common = {
            "db.conf": {"template": "db"},
            "inline": {"content": mark("sensitive content"), "sensitive": True},
            "source": {"source": "key", "sensitive": True},
            "vars": {"template": "vars", "sensitive": True},
            "late": {"content": mark("marked late"), "sensitive": is_marked},
            "plain": {"content": mark("unmarked content")},
        }
        groups = [
            {"match": {"name": host}, "resources": [self.file(host, name, **how) for name, how in common.items()]}
            for host in self.hosts
        ]
        groups[0]["resources"] += [self.file("web-1", "tls.key", template="tls"), *self.services(conf), *extra]
        files = {
            "site.yaml": json.dumps({"variables": {"fallback": mark("default")}, "groups": groups}, indent=1),
            "files/db": "password = {{ secrets.BY_API }}\ntoken = {{ secrets.BY_CONSOLE | tojson }}\n",
            "files/tls": "{{ secrets.BY_COMMAND }}",
            "files/vars": "{{ vars.password }} {{ vars.fallback }}",
            "files/key": mark("sensitive source"),
            "plugins/db.py": PLUGIN.format(conf=conf, password=mark("plugin's argument")[::-1]),
        }
        self.send("prod", files)

    def services(self, conf):
        url, mark = self.target.url, self.mark
        checks = {
            "hidden": {"http": f"{url}/{mark('sensitive check URL')}"},
            "open": {"http": f"{url}/?key={mark('check query')}", "header": {"X-Key": [mark("check header")]}},
            "script": {"args": ["/bin/sh", "-c", f"cat {conf}; exit 2"]},
        }
        self.agents[0].write_file("open", self.server.token("open"), check={**checks.pop("open"), "interval": "1s"})
        self.agents[0].reload()
        return [
            {
                "type": "catalog_service",
                "name": name,
                "check": {**check, "interval": "1s"},
                "sensitive": name == "hidden",
            }
            for name, check in checks.items()
        ]

    def send(self, environment, files):
        encoded = {path: base64.b64encode(text.encode()).decode() for path, text in files.items()}
        self.server.api("POST", f"environments/{environment}/revisions/", {"files": encoded})

    def reaches(self, state):
        """Checks fail here on purpose, so a halt that is not wanted is resumed."""

        def has_reached():
            rollout = self.server.rows("rollouts", environment="prod")[0]
            if rollout["state"] == "halted" and "check" in rollout["reason"]:
                self.server.api("POST", f"rollouts/{rollout['id']}/resume/")
                return False
            assert rollout["state"] in (state, "rolling"), rollout["reason"]
            return rollout["state"] == state

        until(has_reached, f"the rollout to be {state}")

    def run(self, host):
        before = len(self.server.rows("runs", host=host))
        self.server.api("POST", f"hosts/{host}/run/")
        until(lambda: len(self.server.rows("runs", host=host)) > before, f"a run of {host}")


def set_keys(server, host, mark):
    mark.search("answer", str(server.api("POST", "keys/", {"name": "app/password", "value": mark("key's value")})))
    item = {
        "id": "app/copied",
        "thing": {"Key": "app/copied", "Value": base64.b64encode(mark("key's value").encode()).decode()},
    }
    mark.search(
        "answer", str(server.api("POST", "consul/copies/", {"kind": "key", "datacenter": "dc1", "items": [item]}))
    )
    locker = server.token(rules=LOCKING)
    session = server.call("PUT", "session/create", locker, json={"Node": host, "Checks": []}).json()["ID"]
    assert server.call("PUT", f"kv/app/lock?acquire={session}", locker, content=mark("key's value")).json()


def set_secrets(server, admin, mark):
    server.api("PATCH", "environments/prod/", {"variables": {"password": mark("variable")}, "soak_seconds": 0})
    for key, name in ("BY_API", "rotated out"), ("UNUSED", "unused"):
        mark.search("answer", str(server.api("PUT", f"environments/prod/secrets/{key}/", {"value": mark(name)})))
    for key, name, status in ("BY_CONSOLE", "by console", 302), ("no key", "refused", 400):
        answer = admin.post("/environments/prod/secret/", data={"key": key, "value": mark(name)})
        assert answer.status_code == status
        mark.search("answer", answer.text)
    done = subprocess.run(
        [TRIMTAB, "secret", "set", "prod", "BY_COMMAND"],
        input=f"{mark('first line')}\n{mark('second line')}\n".encode(),
        env={"TRIMTAB_URL": server.url, "TRIMTAB_TOKEN": server.admin_secret},
        capture_output=True,
        check=True,
    )
    mark.search("answer", done.stdout + done.stderr)


class Alerts:
    def __init__(self, smtp, hook):
        self._smtp, self._hook = smtp, hook

    def mail(self):
        return "".join(
            f"{each.items()} {body(each, 'plain')} {body(each, 'html')}" for each in self._smtp.mail_for(OPS)
        )

    def posts(self):
        return "".join(f"{call.headers} {call.body.decode()}" for call in self._hook.calls)

    def wait_for(self, words):
        """A fault that is cured first is never sent, and so never searched."""
        until(lambda: words in self.mail() and words in self.posts(), f"an alert with {words!r}")


def live_through_a_bad_week(fleet, mark, alerts):
    server, root = fleet.server, fleet.root
    conf, key = root / "web-1/db.conf", root / "web-1/tls.key"
    fleet.push(is_marked=False)
    fleet.reaches("complete")
    assert (mark("rotated out") in conf.read_text(), mark("second line") in key.read_text()) == (True, True)

    fleet.push()
    fleet.reaches("complete")
    server.api("PUT", "environments/prod/secrets/BY_API/", {"value": mark("by API")})
    fleet.reaches("complete")

    conf.write_text(mark("drift"))
    (root / "web-1/plain").write_text(f"{mark('by API')} {mark('rotated out')} {mark('unused')}")
    fleet.target.status, fleet.target.text = 500, b"." * 4060 + mark("by API").encode() * 2
    fleet.run("web-1")
    for service in "hidden", "open", "script":  # or the next revision is blamed, and its rollback waits for them
        server.finding("check.failing", subject=service)
    alerts.wait_for("password = ***")

    failing = {"type": "command", "unless": "false"}
    fleet.push(
        {**failing, "name": "tells", "run": f"cat {conf} {key}; base64 -w0 {conf}; exit 1"},
        {**failing, "name": "is cut", "run": f"cat {key}; printf %1960s | tr ' ' .; exit 1"},
        {**failing, "name": "hides", "run": "env; exit 1", "env": {"A": mark("command's env")}, "sensitive": True},
        {"type": "db", "name": "broken"},
        {"type": "db", "name": "differs", "password": "other"},
        {"type": "db", "name": "hides", "password": mark("plugin's property"), "sensitive": True},
    )
    fleet.reaches("halted")
    printed = subprocess.run([AGENT, "apply", "--data", fleet.agents[0].data], capture_output=True, check=False)
    assert b"password = ***" in printed.stdout
    mark.search("apply", printed.stdout + printed.stderr)
    alerts.wait_for("The command exited")

    server.api("POST", "environments/prod/rollback/")
    fleet.reaches("complete")
    assert mark("by API") in conf.read_text()

    staged = [fleet.file("web-2", name, content="staging") for name in ("db.conf", "inline")]
    fleet.send("staging", {"site.yaml": json.dumps({"resources": staged})})
    server.api("PATCH", "hosts/web-2/", {"environment": "staging"})
    until(lambda: server.rows("runs", host="web-2", environment="staging"), "a run in staging")

    broken = {"resources": [fleet.file("web-2", "db.conf", template="t")]}
    server.api("PUT", "environments/staging/secrets/BY_API/", {"value": mark("in a template's error")})
    fleet.send("staging", {"site.yaml": json.dumps(broken), "files/t": "{{ facts[secrets.BY_API] }}"})
    alerts.wait_for("is not defined")


def fill_the_rest(server, mark, consul, openstack):
    """Every other way in, and a row for each route that needs one."""
    image = upload(server)
    add_hypervisor(server)
    reach(server, launch(server, image, user_data=f"#cloud-config\npassword: {mark('user data')}\n"), "running")
    server.api("POST", "consul/clusters/", {"name": "dc1", "url": consul.url, "token": mark("Consul's token")})
    mark("cloud's secret", openstack.credential["application_credential_secret"])
    server.api("POST", "openstack/clouds/", {"name": "east", **openstack.credential})
    server.finding("image.failing")
    mark("cloud's token", *openstack.tokens)
    boots = openstack.boot_credential()
    mark("boot credential's secret", boots["application_credential_secret"])
    server.api("POST", "openstack/boot-credentials/", {"cloud": "east", **boots})
    openstack.hung.add("h00")  # so that the test boot still has its copy of the secret
    server.api("POST", "openstack/clouds/east/compute-hosts/h00/test-boot/")
    until(openstack.own_servers, "the test server")
    refused = {**openstack.credential, "application_credential_secret": mark("cloud's wrong secret")}
    server.api("POST", "openstack/clouds/", {"name": "west", **refused})
    until(lambda: server.api("GET", "openstack/clouds/west/")["gap"], "Keystone's refusal")
    server.api("POST", "puppet/classes/", {"environment": "prod", "parameters": {"pw": mark("puppet parameter")}})
    diff = puppet_reports.with_diff(puppet_reports.report("intentional"))
    for report in diff.replace(puppet_reports.SECRET, mark("puppet diff")), f"a: [{mark('unreadable report')}":
        headers = {**server.as_admin, "Content-Type": "application/x-yaml"}
        server.http.post("/api/v1/puppet/reports/", content=report, headers=headers)
    standby = "alert_routes: [{name: standby, enabled: false, webhook_url: $TRIMTAB_APPLY_URL}]"
    order = {"text": standby, "variables": {"TRIMTAB_APPLY_URL": f"http://hooks.invalid/{mark('applied URL')}"}}
    mark.search("answer", str(server.api("POST", "settings/apply/", order)))
    server.api("POST", "policies/", {"name": "shared"})
    server.api("POST", "acl-roles/", {"name": "shared", "policies": ["shared"]})
    kept = {"SecretID": mark("kept secret") + "0" * 12, "Roles": [{"Name": "shared"}]}
    server.call("PUT", "acl/token", json=kept).raise_for_status()
    server.api("POST", "silences/", {"host": "web-2", "ends_at": "2100-01-01T00:00:00Z"})
    probe = {"HTTP": "http://db.invalid/", "Header": {"Authorization": [mark("external check's header")]}}
    node = {"Node": "db", "Address": "db.invalid", "Check": {"Name": "up", "Status": "passing", "Definition": probe}}
    server.call("PUT", "catalog/register", json=node).raise_for_status()
    server.api("POST", "rules/", {"environment": "staging", "labels": {"tier": "test"}})
    join = server.join_secret(environment="prod")
    mark("join token", split_join_secret(join)[0])
    server.new_agent(name="web-1", join=join).process.start()  # it contends for the name
    mark("agent's secret", DataFolder(server.agents[0].data).read(identity.FILE, identity.Identity).secret)
    until(lambda: server.rows("contenders"), "the contender")
    until(lambda: server.rows("puppet/nodes") and server.rows("puppet/unreadable-reports"), "Puppet's reports")


def callers_of(server, admin, mark):
    """For each role: a browser, and a token."""
    server.api("POST", "tenants/", {"name": "acme"})
    callers = {"anonymous": (client(server.url), ""), "admin": (admin, mark("admin's token", server.admin_secret))}
    for role, fields in {"tenant": {"tenant": "acme"}, "viewer": {}, "operator": {}}.items():
        password = mark(f"{role}'s password")
        server.api("POST", "users/", {"username": role, "password": password, "role": role, **fields})
        token = None if fields else server.token(rules=READ_ALL, role=role)
        callers[role] = logged_in(server, role, password), token and mark(f"{role}'s token", token.secret)
    deployer = server.api("POST", "tokens/", {"description": "deploys", "deploys": ["prod"]})["secret"]
    return callers | {"deployer": (client(server.url), mark("deploy token", deployer))}


@pytest.fixture
def hook():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def pagerduty():
    with PagerDuty() as stand_in:
        yield stand_in


@pytest.fixture
def consul():
    with StandInCluster(1) as cluster:
        yield cluster


@pytest.fixture
def openstack():
    with BootableCloud(2) as cloud:
        cloud.boot(*cloud.hosts, image="bad", status="ERROR")
        yield cloud


def test_no_secret_is_shown_logged_sent_or_stored_in_clear(
    own_server, smtp, hook, pagerduty, consul, openstack, target, tmp_path
):
    mark, root = Markers(), tmp_path / "hosts"
    root.mkdir()
    pinged = f"{target.url}/{mark('dead-man URL')}"
    server = own_server(EMAIL_URL=smtp.url, ALERT_GRACE=0, LOG_LEVEL="debug", ACCESS_LOG="on", DEADMAN_URL=pinged)
    admin = logged_in(server.start(), "admin", server.admin_password)
    signing_key = "whsec_" + base64.b64encode(mark("webhook's key").encode()).decode()
    route = {"webhook_url": f"http://{hook.address}/{mark('webhook URL')}", "webhook_secret": signing_key}
    server.api("POST", "alert-routes/", {"name": "ops", "recipients": [OPS], "ceiling": 1000, **route})
    routing_key = mark("routing key") + "0" * 8
    paging = {"webhook_format": "pagerduty", "webhook_url": pagerduty.url, "routing_key": routing_key}
    server.api("POST", "alert-routes/", {"name": "pager", **paging})
    fleet = Fleet(server, mark, root, target)
    set_secrets(server, admin, mark)
    alerts = Alerts(smtp, hook)
    live_through_a_bad_week(fleet, mark, alerts)
    fill_the_rest(server, mark, consul, openstack)
    set_keys(server, fleet.agents[0].name, mark)
    fleet.agents[0].write_file("zombie")
    fleet.agents[0].reload()
    server.press(server.finding("service.zombie", subject="zombie"), "Approve")

    crawl = Crawl(server, mark, callers_of(server, admin, mark))
    unserved = crawl.read_everything()
    mark.search_files("data folder", (path for path in server.data.rglob("*") if path.name != "admin.token"))
    mark.search("agent's API", str(fleet.agents[0].read("agent/checks")))
    never_sent = Markers()
    never_sent("first line"), never_sent("unused")
    never_sent.search_files("web-2", fleet.agents[1].data.rglob("*"))
    crawl.write_everything()
    server.stop()
    mark.search("mail", alerts.mail())
    mark.search("webhook", alerts.posts())
    assert ({call.event["routing_key"] for call in pagerduty.calls}, pagerduty.refusals) == ({routing_key}, [])
    mark.search("PagerDuty", str([call.event | {"routing_key": ""} for call in pagerduty.calls]))
    mark.search_files("log", server.folder.rglob("*.log"))

    leaks = {
        name: sorted(place for place in places if not re.fullmatch(SHOWN.get(name, ""), place))
        for name, places in mark.sightings.items()
    }
    assert {name: places for name, places in leaks.items() if places} == {}, str(leaks)
    assert unserved == [], "Give these routes a row to show."
    assert (mark.sightings.keys(), never_sent.sightings) == (SHOWN.keys(), {})
    assert {"data folder trimtab.sqlite3", "log web.log", "log worker.log", "log agent.log"} <= mark.searched
