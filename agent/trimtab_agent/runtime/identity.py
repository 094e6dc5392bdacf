"""Who this agent is. The host's name is a label; the identity is an ID and a secret."""

import secrets
from pathlib import Path
from uuid import UUID, uuid4

import msgspec

from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.shared.credentials import sha256
from trimtab_agent.shared.datacenter import DEFAULT_DATACENTER

FILE = "identity.json"


class Identity(msgspec.Struct):
    agent_id: UUID = msgspec.field(default_factory=uuid4)
    secret: str = msgspec.field(default_factory=lambda: secrets.token_urlsafe(32))
    host: str = ""  # empty until the server has enrolled this agent
    joined_with: str = ""  # a hash of the join key
    ca: str = ""  # the pinned certificate, as PEM
    run: int = 0
    install: str = ""  # the server's ID, once it has answered a hypervisor's report
    datacenter: str = DEFAULT_DATACENTER  # as the server last named it

    def renew(self) -> None:
        """Starts over as an agent that the server has never seen."""
        fresh = Identity()
        self.agent_id, self.secret, self.host, self.install = fresh.agent_id, fresh.secret, "", ""


def start_run(folder: DataFolder, name: str | None, can_join: bool) -> Identity:
    """Loads or makes the identity, and counts this start on disk before anything is sent."""
    identity = folder.read(FILE, Identity) or Identity()
    if not identity.host and not can_join:
        raise CannotRun("This agent has not joined a fleet. Make a join token in the console and pass it as --join.")
    if identity.host and name and name.lower() != identity.host.lower():
        raise CannotRun(
            f"{folder.path} belongs to the host {identity.host}, not {name}. "
            f"If it was copied from there, empty it and join with a new token."
        )
    identity.run += 1
    folder.write(FILE, identity)
    return identity


def machine_fingerprint() -> str:
    return sha256("trimtab" + _system_id("/etc/machine-id"))[:32]


def place_fingerprint(folder: DataFolder) -> str:
    """Two runs in one place shared one lock, so the earlier is certainly over."""
    return sha256(boot_id() + repr(folder.inode()))[:32]


def boot_id() -> str:
    return _system_id("/proc/sys/kernel/random/boot_id")


def _system_id(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
