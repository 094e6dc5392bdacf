"""Brings a real Consul's agent and catalog apart, the ways that it happens in the field."""

import json
import os
import subprocess
from pathlib import Path

from tests.support.fleet import AGENT, READ_ALL, Token, unique
from tests.support.programs import peer_program
from tests.support.waiting import until

WATCHER = READ_ALL + 'agent_prefix "" { policy = "read" }\n'
PLANTED = {
    ("service.zombie", "client", "zombie-api"),
    ("service.orphan", "client", "orphan-db"),
    ("service.stale", "client", "stale-cache"),
}


def mint(consul, rules):
    policy = unique("policy")
    consul.server.call("PUT", "acl/policy", json={"Name": policy, "Rules": rules}).raise_for_status()
    made = consul.server.call("PUT", "acl/token", json={"Policies": [{"Name": policy}]}).json()
    return Token(made["AccessorID"], made["SecretID"], policy)


def register(consul, name, token=..., **fields):
    service = {"Name": name, "Port": 80, "Check": {"TTL": "720h", "Status": "passing"}, **fields}
    consul.agent.call("PUT", "agent/service/register", token, json=service).raise_for_status()


def plant_faults(consul):
    """The agent trusts a token for 30 s after its deletion, and answers 200 to what the servers then refuse."""
    doomed = mint(consul, "".join(f'service "{name}" {{ policy = "write" }}\n' for *_, name in PLANTED))
    for name, token in (("healthy-web", ...), ("orphan-db", doomed), ("stale-cache", doomed)):
        register(consul, name, token)
        until(lambda name=name: consul.server.passing(name), f"{name} in the catalog")
    consul.server.call("DELETE", f"acl/token/{doomed.id}").raise_for_status()
    register(consul, "zombie-api", doomed)
    consul.agent.call("PUT", "agent/service/deregister/orphan-db").raise_for_status()
    consul.agent.call("PUT", "agent/check/fail/service:stale-cache", doomed).raise_for_status()


def _environment(**variables):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("CONSUL_")}
    return kept | {name: str(value) for name, value in variables.items()}


def check_consul(*arguments, **variables):
    command = [AGENT, "check-consul", *arguments]
    return subprocess.run(command, env=_environment(**variables), capture_output=True, text=True, check=False)


def checked(url, token):
    """The exit status, and the findings."""
    result = check_consul("--address", url, "--json", CONSUL_HTTP_TOKEN=getattr(token, "secret", token))
    return result.returncode, json.loads(result.stdout)["findings"]


def identities(findings):
    return sorted((each["kind"], each["host"], each["subject"]) for each in findings)


def run_cure(command, consul, **variables):
    """In a shell, as an operator would."""
    path = os.pathsep.join([str(Path(peer_program("consul")).parent), os.environ["PATH"]])
    env = _environment(PATH=path, CONSUL_HTTP_TOKEN=consul.token, no_proxy="*", **variables)
    subprocess.run(["bash", "-c", command], env=env, check=True, capture_output=True)
