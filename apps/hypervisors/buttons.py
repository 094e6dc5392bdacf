"""The buttons that pages and findings offer."""

from django.urls import reverse

from apps.core.actor import Role
from apps.core.pages.cells import Button
from apps.hypervisors.models import Hypervisor, Instance
from apps.maintenance import buttons as maintenance
from trimtab_agent.shared.guests import Guest


def _for(row: Instance | Hypervisor, label: str, route: str, warning: str = "", method: str = "post") -> Button:
    """One that an operator may press."""
    url = reverse(f"api:{route}", args=[row.pk if isinstance(row, Instance) else row.name])
    return Button(label, url, Role.OPERATOR, warning, method).about(row.pk)


def start(instance: Instance) -> Button:
    return _for(instance, "Start", "instance-start")


def stop(instance: Instance) -> Button:
    warning = f"Stop {instance.name}? It gets a minute to shut down, and is then powered off."
    return _for(instance, "Stop", "instance-stop", warning)


def force_stop(instance: Instance) -> Button:
    warning = f"Power {instance.name} off at once? Its system is not asked, and loses what it has not written to disk."
    return _for(instance, "Force stop", "instance-force-stop", warning)


def reboot(instance: Instance) -> Button:
    return _for(instance, "Reboot", "instance-reboot", f"Reboot {instance.name}?")


def delete(instance: Instance) -> Button:
    remains = instance.remains
    warning = f"Forget {instance.name}? {remains}" if remains else f"Delete {instance.name} and its disk, for good?"
    return _for(instance, "Delete", "instance-detail", warning, "delete")


def delete_stray(hypervisor: Hypervisor, guest: Guest) -> Button:
    url = reverse("api:hypervisor-stray", args=[hypervisor.name, guest.id])
    warning = f"Delete {guest.name} and its disk, for good?"
    return Button("Delete guest", url, Role.OPERATOR, warning, "delete").about(hypervisor.pk)


def admit(hypervisor: Hypervisor) -> Button:
    return Button("Allow", reverse("api:hypervisor-admit", args=[hypervisor.name]), Role.ADMIN).about(hypervisor.pk)


def remove(hypervisor: Hypervisor) -> Button:
    url, warning = reverse("api:hypervisor-detail", args=[hypervisor.name]), f"Give {hypervisor} no more guests?"
    return Button("Remove as hypervisor", url, Role.ADMIN, warning, "delete").about(hypervisor.pk)


def _cordon(hypervisor: Hypervisor) -> Button:
    if hypervisor.cordon:
        return _for(
            hypervisor, "Uncordon", "hypervisor-maintenance", f"Give {hypervisor} new instances again?", "delete"
        )
    warning = f"Give {hypervisor} no new instances, until somebody uncordons it? All that is on it keeps running."
    return _for(hypervisor, "Cordon", "hypervisor-maintenance", warning)


def for_evidence(hypervisor: Hypervisor) -> list[Button]:
    warning = f"Forget all evidence against {hypervisor}? It takes builds again at once."
    probe = _for(hypervisor, "Probe now", "hypervisor-probe")
    clear = _for(hypervisor, "Clear", "hypervisor-clear", warning)
    return [
        *([] if hypervisor.maintenance else [probe]),
        clear,
        _cordon(hypervisor),
        *maintenance.offered(hypervisor.host),
    ]
