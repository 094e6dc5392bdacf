from django.urls import reverse

from apps.core.pages.cells import page_button
from apps.findings.kinds import Kind
from apps.findings.observations import Cause, Observation, Place, comparison
from apps.hypervisors import buttons
from apps.hypervisors.instance_status import Status, Trouble
from apps.hypervisors.models import Attempt, Hypervisor, Instance
from trimtab_agent.shared.guests import Guest

_SIDES = ("Trimtab", "libvirt")
_KINDS = {Trouble.NOT_STOPPED: Kind.INSTANCE_STRAY, Trouble.UNBOOTABLE: Kind.INSTANCE_UNBOOTABLE}


def troubled(hypervisor: Hypervisor, instance: Instance, status: Status, winner: Attempt | None) -> Observation:
    start, stop, delete = buttons.start(instance), buttons.stop(instance), buttons.delete(instance)
    trouble = status.trouble or Trouble.MISSING
    remedy, offered = {
        Trouble.HOST_RETIRED: (
            "Join the machine again as a hypervisor, and the instance returns. If it is gone for good, delete the "
            "instance, which frees its quota.",
            [delete],
        ),
        Trouble.UNBOOTABLE: (
            "Read its serial log. If the image is at fault, delete the instance and launch one from a good image.",
            [stop, delete],
        ),
        Trouble.MISSING: (
            "Delete the instance, which frees its quota and any disk that is left; then launch anew.",
            [delete],
        ),
        Trouble.NOT_RUNNING: ("Read its serial log, then start it. If it is meant to be off, stop it.", [start, stop]),
        Trouble.NOT_STOPPED: ("Stop it again or, if it is meant to run, press Start to say so.", [stop, start]),
        Trouble.ORDER_FAILS: (f"Mend that on {hypervisor}. Trimtab keeps trying.", []),
    }[trouble]
    absent = {"State": "unknown" if trouble == Trouble.HOST_RETIRED else "not there"}
    return Observation(
        _KINDS.get(trouble, Kind.INSTANCE_LOST),
        Place() if hypervisor.host.retired_at else hypervisor.host.place,
        subject=str(instance),
        cause=f"The instance {instance} on {hypervisor.label} should be {instance.goal}. {status.reason}",
        remedy=remedy,
        shared_cause=Cause(_shared_cause(hypervisor, instance, status)),
        actions=[*offered, page_button("Open instance", reverse("instance", args=[instance.pk]))],
        evidence=comparison(
            _SIDES,
            {"State": instance.goal, "Guest": winner or ""},
            {"State": winner.power, "Guest": winner} if winner and winner.power else absent,
        ),
    )


def _shared_cause(hypervisor: Hypervisor, instance: Instance, status: Status) -> str:
    if status.trouble == Trouble.UNBOOTABLE:
        return f"{status.reason} with {instance.image_id}"
    return f"{'retired' if status.trouble == Trouble.HOST_RETIRED else status.reason} on {hypervisor.pk}"


def stray(hypervisor: Hypervisor, guest: Guest, error: str) -> Observation:
    cause = f"Trimtab made the guest {guest.name} on {hypervisor.label}, and no instance owns it. It is {guest.power}."
    return Observation(
        Kind.INSTANCE_STRAY,
        hypervisor.host.place,
        subject=f"{guest.name} ({guest.id})",
        cause=f"{cause} Removing it keeps failing: {error}" if error else cause,
        remedy="Trimtab never removes a guest that has run unless asked. Save what it holds, then delete it.",
        shared_cause=Cause(f"strays on {hypervisor.pk}"),
        actions=[buttons.delete_stray(hypervisor, guest)],
        evidence=comparison(_SIDES, {"State": "no instance"}, {"State": guest.power, "Guest": guest.id}),
    )


def leftover(hypervisor: Hypervisor, attempt: Attempt, error: str) -> Observation:
    return Observation(
        Kind.INSTANCE_STRAY,
        hypervisor.host.place,
        subject=f"{attempt.instance} ({attempt})",
        cause=f"A build on {hypervisor.label} was given up, and still holds capacity. Removing it fails: {error}",
        remedy=f"Mend that on {hypervisor}. Trimtab keeps trying, and the guest cannot run.",
        shared_cause=Cause(f"strays on {hypervisor.pk}"),
    )
