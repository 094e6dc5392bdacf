"""How to log in to an instance, or why one cannot."""

import shlex
from dataclasses import dataclass

from apps.hypervisors.models import Instance

_NO_KEY = (
    "It was launched with no SSH key, so it has no login unless its image or user data made one. "
    "To give it a key, launch it again."
)
_NO_USER = "Its image names no SSH user. A cloud image that refuses root answers with the name to use."


@dataclass(frozen=True)
class Login:
    command: str  # empty if there is none to give
    notes: list[str]


def login_to(instance: Instance) -> Login:
    seen, user = instance.shown_addresses, instance.image.ssh_user if instance.image else ""
    if obstacles := [why for why in (seen.reason, "" if instance.ssh_keys else _NO_KEY) if why]:
        return Login("", obstacles)
    jump, notes = [], [] if user else [_NO_USER]
    if seen.host_only:
        host = str(instance.hypervisor)
        jump = ["-J", host]
        notes.append(
            f"The network {instance.network} is private to {host}, so you need a login there too. "
            f"On {host} itself, leave out -J."
        )
    if instance.is_simulated:
        notes = ["It is simulated, so nothing answers there."]
    return Login(shlex.join(["ssh", *jump, f"{user or 'root'}@{seen.ips[0]}"]), notes)
