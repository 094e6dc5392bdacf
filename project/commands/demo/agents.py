from collections.abc import Sequence
from pathlib import Path

from apps.agents.actions import create_join_token
from apps.agents.models import JoinToken
from apps.core.actor import SYSTEM
from project.commands.endpoint import Endpoint
from project.commands.local_agent import agent_child
from project.commands.supervisor import Child
from project.data_folder import data_folder


def folder_of(host: str) -> Path:
    """It holds the host's service files, and its agent's data."""
    return data_folder() / host


def demo_agent(host: str, environment: str, tier: str, endpoint: Endpoint, more: Sequence[str]) -> Child:
    join = JoinToken(description="Demo", name=host, labels={"tier": tier}, hypervisor="--libvirt" in more)
    create_join_token(join, actor=SYSTEM, environment=environment)
    folder = folder_of(host)
    arguments = ["--name", host, "--dns", "off", *more]
    return agent_child(f"agent {host}", endpoint, folder / "state", folder, join.secret or "", arguments)
