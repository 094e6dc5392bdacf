"""Agents that `trimtab up` runs beside the server. They join like any other."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from django.db.models import QuerySet
from django.utils import timezone

from apps.agents.actions import create_join_token
from apps.agents.models import Agent, JoinToken
from apps.core.actor import SYSTEM
from project.commands.endpoint import Endpoint, listen
from project.commands.supervisor import Child, Supervisor
from project.data_folder import data_folder
from trimtab_agent.shared.addresses import join_address
from trimtab_agent.terminal.errors import CommandFailed

USUAL_PORT = 8500
DESCRIPTION = "Local agent of trimtab up"


def agent_child(name: str, endpoint: Endpoint, data: Path, config: Path, join: str, more: Sequence[str]) -> Child:
    config.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A user's own certificate names the public address, and seldom this machine's.
    url = os.environ["TRIMTAB_PUBLIC_URL"] if os.environ.get("TRIMTAB_TLS_CERT") else endpoint.local_url
    command = [sys.executable, "-m", "trimtab_agent", "run", "--server", url, "--allow-plain-http"]
    command += ["--data", str(data), "--config-dir", str(config), *more]
    return Child(name, command, {"TRIMTAB_JOIN": join}, is_agent=True)


def free_address(port: int = 0) -> str:
    with listen("127.0.0.1", port) as probe:
        return join_address(*probe.getsockname())


def start_local_agent(
    supervisor: Supervisor, endpoint: Endpoint, http: str | None, dns: str | None, libvirt: str | None
) -> list[str]:
    data, config = data_folder() / "agent", data_folder() / "services.d"
    http = http or _usual_or_free_address()
    token = JoinToken(description=DESCRIPTION, hypervisor=True)  # whoever can pass --libvirt here owns the server
    if not (_local_agents().exists() and data.is_dir()):
        create_join_token(token, actor=SYSTEM)
    began = timezone.now()
    more = ["--http", http, *(["--dns", dns] if dns else []), *(["--libvirt", libvirt] if libvirt else [])]
    child = supervisor.start(agent_child("agent", endpoint, data, config, token.secret or "", more))
    reporting = _local_agents().filter(session_at__gt=began, run__gt=0)
    if supervisor.run_until(lambda: not child.restart or reporting.exists(), seconds=20) and child.restart:
        return [f"Agent    Consul's API {'is off' if http == 'off' else f'on {http}'}; service files in {config}"]
    return [f"Agent    not connected; see above, or trimtab-agent status --data {data}"]


def _local_agents() -> QuerySet[Agent]:
    """A revoked one counts, so that it is not given a new way in."""
    return Agent.objects.filter(join_token__description=DESCRIPTION, host__retired_at=None)


def _usual_or_free_address() -> str:
    try:
        return free_address(USUAL_PORT)
    except CommandFailed:  # it may well be Consul that has it
        print(f"trimtab: port {USUAL_PORT} is taken, so the local agent gets another.", file=sys.stderr)
        return free_address()
