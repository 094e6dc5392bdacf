"""Decides what to say of an instance that has been built, from what was asked for and what its host reports."""

from dataclasses import dataclass
from enum import Enum, auto

from trimtab_agent.shared import guests

_UNDER_WAY = {guests.START: "starting", guests.STOP: "stopping", guests.REBOOT: "rebooting"}
_WHY_OFF = {guests.CRASHED: "It crashed.", guests.DESTROYED: "It was powered off outside Trimtab."}
_WHY_UNBOOTABLE = {
    guests.NO_BOOT_DEVICE: "It found nothing to boot on its disk. Guests boot by BIOS, so an image for UEFI cannot.",
    guests.BOOT_LOADER: "Its boot loader found no system to start.",
    guests.KERNEL_PANIC: "Its kernel panicked.",
}


class Trouble(Enum):
    HOST_RETIRED = auto()
    UNBOOTABLE = auto()
    MISSING = auto()
    NOT_RUNNING = auto()
    NOT_STOPPED = auto()
    ORDER_FAILS = auto()


@dataclass(frozen=True)
class Sighting:
    goal: str  # running, stopped or deleted
    power: str  # empty if the guest is not listed
    why_off: str = ""
    wish: str = ""  # of an order that is not confirmed
    error: str = ""  # of its last try
    boot_failure: str = ""


@dataclass(frozen=True)
class Status:
    state: str
    reason: str = ""
    trouble: Trouble | None = None


def judge(seen: Sighting) -> Status:
    if seen.error:
        state = _UNDER_WAY.get(seen.wish, "deleting")
        return Status(state, f"The order to {seen.wish} it keeps failing: {seen.error}", Trouble.ORDER_FAILS)
    if seen.goal == "deleted":
        return Status("deleting")
    if seen.wish:
        return Status(_UNDER_WAY[seen.wish])
    if not seen.power:
        return Status("lost", "libvirt no longer has its guest.", Trouble.MISSING)
    if seen.goal == "stopped":
        if seen.power == guests.OFF:
            return Status("stopped")
        return Status("running", "It was asked to stop, and has been started outside Trimtab.", Trouble.NOT_STOPPED)
    if seen.power == guests.RUNNING and seen.boot_failure:
        why = _WHY_UNBOOTABLE.get(seen.boot_failure, f"Its boot has failed: {seen.boot_failure}.")
        return Status("unbootable", why, Trouble.UNBOOTABLE)
    if seen.power == guests.RUNNING:
        return Status("running")
    if seen.power == guests.PAUSED:
        return Status("lost", "It is paused, by hand or by a disk that is full or failing.", Trouble.NOT_RUNNING)
    if seen.why_off == guests.SHUT_DOWN:
        return Status("stopped", "Its own system shut it down.")
    return Status("lost", _WHY_OFF.get(seen.why_off, "It is off, though nobody stopped it."), Trouble.NOT_RUNNING)
