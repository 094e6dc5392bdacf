"""Decides what to say of an instance's addresses, from its state and from the leases that its host last reported."""

from dataclasses import dataclass

from trimtab_agent.shared.guests import Leases

KNOWN, NONE, UNKNOWN = STATES = ("known", "none", "unknown")
_MAY_RUN = ("running", "starting", "rebooting", "stopping")
_WHY_NONE = {"unbootable": "Its boot has failed.", "deleting": "It is being deleted."}
_NO_LEASE = (
    "It has no lease yet. Its system asks for one by DHCP as it boots; if none comes, read its serial log. "
    "An address that is set within the guest cannot be seen."
)


@dataclass(frozen=True)
class Addresses:
    state: str
    reason: str = ""  # why there are none to show
    ips: tuple[str, ...] = ()
    host_only: bool = False


def judge(state: str, network: str, bridge: str, leases: Leases | None) -> Addresses:
    if not network and not bridge:
        return Addresses(NONE, "It has no network. An instance gets one only when it is launched.")
    if state == "unknown":
        return Addresses(UNKNOWN, "Trimtab cannot see its guest now, so its addresses may have changed.")
    if state not in _MAY_RUN or (state == "starting" and leases is None):
        return Addresses(NONE, _WHY_NONE.get(state, "It is not running."))
    if bridge:
        return Addresses(UNKNOWN, f"libvirt gives no leases on the bridge {bridge}. Ask that network's DHCP server.")
    if leases is None and state != "running":  # its guest is off by now, or the agent is too old to say
        return Addresses(UNKNOWN, f"It is {state}, and its hypervisor reports no addresses for it.")
    if leases is None:
        return Addresses(UNKNOWN, "Its hypervisor's agent is too old to report addresses. Upgrade that agent.")
    if leases.problem:
        return Addresses(UNKNOWN, leases.problem)
    if not leases.addresses:
        return Addresses(NONE, _NO_LEASE)
    return Addresses(KNOWN, ips=leases.addresses, host_only=leases.host_only)
