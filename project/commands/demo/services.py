"""The demo's services, and three faults among them."""

import json
import urllib.request
from http import HTTPStatus
from typing import Any
from urllib.error import HTTPError

from apps.access.actions import delete_token, save_policy, save_token
from apps.access.models import Policy, Token
from apps.core.actor import SYSTEM
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.services.models import Service
from project.commands.demo.agents import demo_agent, folder_of
from project.commands.endpoint import Endpoint
from project.commands.local_agent import free_address
from project.commands.supervisor import Child, Supervisor

# Host, environment, tier, and the services in its files.
_FLEET = [
    ("web-1", "production", "front", ["web"]),
    ("web-2", "production", "front", ["web", "checkout"]),
    ("api-1", "production", "back", ["orders"]),
    ("db-1", "production", "data", ["postgres"]),
    ("cache-1", "production", "data", ["redis"]),
    ("stage-1", "staging", "front", ["web", "orders"]),
]
_PORTS = {"web": 8080, "checkout": 8081, "orders": 9000, "billing": 9001, "postgres": 5432, "redis": 6379}


def stage(supervisor: Supervisor, endpoint: Endpoint) -> list[str]:
    # The first fault: the file for checkout carries the web tier's token, which does not cover it.
    web_tier, back_end = _token("web-tier", ["web"]), _token("back-end", ["orders", "postgres", "redis"])
    tokens = {"web": web_tier, "checkout": web_tier}
    api = free_address()
    agents = {}
    for host, environment, tier, services in _FLEET:
        files = {name: _definition(name, endpoint, tokens.get(name, back_end)) for name in services}
        http = api if host == "api-1" else "off"
        agents[host] = supervisor.start(_agent(host, environment, tier, files, endpoint, http))
    expected = sum(len(services) for *_, services in _FLEET)
    if not supervisor.run_until(lambda: Service.objects.count() == expected, seconds=90):
        return ["Demo     its agents did not all report; see above"]

    deploy = _token("billing-deploy", ["billing"])
    if not supervisor.run_until(lambda: _register(api, _definition("billing", endpoint, deploy)), seconds=90):
        return ["Demo     the agent on api-1 did not take a registration; see above"]
    delete_token(deploy, actor=SYSTEM)

    victim = agents["cache-1"]
    victim.restart = False
    if victim.process:
        victim.process.kill()
    supervisor.run_until(Finding.objects.open().filter(kind=Kind.AGENT_SILENT).exists, seconds=15)
    return [
        "Demo     A service file on web-2 is refused, billing's token is deleted,",
        f"         and the agent on cache-1 is killed. Consul's API for api-1 is on {api}.",
    ]


def _token(name: str, services: list[str]) -> Token:
    policy = Policy(name=name, rules="".join(f'service "{each}" {{\n  policy = "write"\n}}\n' for each in services))
    save_policy(policy, actor=SYSTEM)
    token = Token(description=name)
    save_token(token, actor=SYSTEM, policies=[policy])
    return token


def _definition(name: str, endpoint: Endpoint, token: Token) -> dict[str, Any]:
    """Nothing listens on the services' own ports, so each check probes this server."""
    check = {"tcp": endpoint.local_url.partition("//")[2], "interval": "10s"}
    return {"name": name, "port": _PORTS[name], "token": token.secret, "check": check}


def _agent(host: str, environment: str, tier: str, files: dict[str, Any], endpoint: Endpoint, http: str) -> Child:
    child = demo_agent(
        host, environment, tier, endpoint, ["--http", http, *(["--configure"] if tier == "front" else [])]
    )
    for name, definition in files.items():
        (folder_of(host) / f"{name}.json").write_text(json.dumps({"service": definition}, indent=2))
    return child


def _register(api: str, definition: dict[str, Any]) -> bool:
    """False if it is worth another try: on a busy machine the agent may have lost the server, or be restarting."""
    headers = {"X-Consul-Token": definition.pop("token")}
    url = f"http://{api}/v1/agent/service/register"
    request = urllib.request.Request(url, json.dumps(definition).encode(), headers, method="PUT")
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30).close()
    except OSError as error:
        if isinstance(error, HTTPError) and error.code != HTTPStatus.SERVICE_UNAVAILABLE:
            raise
        return False
    return True
