"""The buttons that pages and findings offer."""

from django.urls import reverse

from apps.core.actor import Role
from apps.core.pages.cells import Button
from apps.hypervisors.models import Hypervisor, Instance
from trimtab_agent.shared.guests import Guest


def start(instance: Instance) -> Button:
    return Button("Start", reverse("api:instance-start", args=[instance.pk]), Role.OPERATOR).about(instance.pk)


def stop(instance: Instance) -> Button:
    warning = f"Stop {instance.name}? It gets a minute to shut down, and is then powered off."
    return Button("Stop", reverse("api:instance-stop", args=[instance.pk]), Role.OPERATOR, warning).about(instance.pk)


def reboot(instance: Instance) -> Button:
    url = reverse("api:instance-reboot", args=[instance.pk])
    return Button("Reboot", url, Role.OPERATOR, f"Reboot {instance.name}?").about(instance.pk)


def delete(instance: Instance) -> Button:
    remains = instance.remains
    warning = f"Forget {instance.name}? {remains}" if remains else f"Delete {instance.name} and its disk, for good?"
    url = reverse("api:instance-detail", args=[instance.pk])
    return Button("Delete", url, Role.OPERATOR, warning, "delete").about(instance.pk)


def delete_stray(hypervisor: Hypervisor, guest: Guest) -> Button:
    url = reverse("api:hypervisor-stray", args=[hypervisor.name, guest.id])
    warning = f"Delete {guest.name} and its disk, for good?"
    return Button("Delete guest", url, Role.OPERATOR, warning, "delete").about(hypervisor.pk)


def admit(hypervisor: Hypervisor) -> Button:
    return Button("Allow", reverse("api:hypervisor-admit", args=[hypervisor.name]), Role.ADMIN).about(hypervisor.pk)


def remove(hypervisor: Hypervisor) -> Button:
    url, warning = reverse("api:hypervisor-detail", args=[hypervisor.name]), f"Give {hypervisor} no more guests?"
    return Button("Remove as hypervisor", url, Role.ADMIN, warning, "delete").about(hypervisor.pk)


def maintenance(hypervisor: Hypervisor) -> Button:
    url = reverse("api:hypervisor-maintenance", args=[hypervisor.name])
    if hypervisor.maintenance:
        return Button("End maintenance", url, Role.OPERATOR, method="delete").about(hypervisor.pk)
    warning = f"Give {hypervisor} no new instances? Those on it keep running."
    return Button("Maintenance", url, Role.OPERATOR, warning).about(hypervisor.pk)


def for_evidence(hypervisor: Hypervisor) -> list[Button]:
    warning = f"Forget all evidence against {hypervisor}? It takes builds again at once."
    return [
        Button("Probe now", reverse("api:hypervisor-probe", args=[hypervisor.name]), Role.OPERATOR).about(
            hypervisor.pk
        ),
        Button("Clear", reverse("api:hypervisor-clear", args=[hypervisor.name]), Role.OPERATOR, warning).about(
            hypervisor.pk
        ),
        maintenance(hypervisor),
    ]
