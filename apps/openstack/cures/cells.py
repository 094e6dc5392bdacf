"""How the console offers a test boot, and tells how it went."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import OuterRef, Subquery
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from apps.core.actor import Role
from apps.core.pages.cells import Button, Cell, cell
from apps.openstack.cures.models import TestBoot
from apps.openstack.models import Cloud, ComputeHost

State, Outcome = TestBoot.State, TestBoot.Outcome
_UNDER_WAY = {
    State.REQUESTED: "Waiting to start.",
    State.SENT: "Nova has been asked, and the server is being looked for.",
    State.BUILDING: "Building.",
}
_AFTERWARDS = {State.DELETING: "The server is being deleted.", State.ABANDONED: "The server may be left."}


def buttons(cloud: Cloud, host: ComputeHost) -> list[Button]:
    """None unless the cloud has a boot credential, and Nova would build there."""
    if not hasattr(cloud, "boot_credential") or not host.enabled or host.state == ComputeHost.State.DOWN:
        return []
    url = reverse("api:openstack-test-boot-start", args=[cloud.name, host.name])
    return [Button("Test boot", url, Role.OPERATOR, f"Boot one tiny server on {host}, and delete it?").about(host.pk)]


def latest(cloud: Cloud, hosts: Sequence[ComputeHost]) -> dict[str, TestBoot]:
    newest = TestBoot.objects.filter(cloud=cloud, host=OuterRef("host")).values("pk")[:1]
    boots = cloud.test_boots.filter(host__in=[host.name for host in hosts], pk=Subquery(newest))
    return {boot.host: boot for boot in boots.select_related("control", "control_of")}


def is_under_way(boot: TestBoot) -> bool:
    return not (boot.ended_at and getattr(boot, "control", boot).ended_at)


def summary(boot: TestBoot) -> str:
    state = State(boot.state)
    why = f"To check the failure on {boot.control_of.host}." if boot.control_of else ""
    return " ".join(filter(None, [why, _UNDER_WAY.get(state) or _result(boot), _AFTERWARDS.get(state), boot.problem]))


def _result(boot: TestBoot) -> str:
    if boot.outcome == Outcome.FAILED and not boot.control_of:
        fault = f" Nova says: {boot.detail}" if boot.detail else ""
        return f"Failed. {_meaning(getattr(boot, 'control', None))}{fault}"
    return f"{boot.outcome.replace('_', ' ').capitalize()}. {boot.detail}".strip() if boot.outcome else ""


def _meaning(control: TestBoot | None) -> str:
    if control is None:
        return "It was tried on no other host, so the fault may be the image's."
    if control.outcome == Outcome.BOOTED:
        return f"The same server booted on {control.host}, so this host is at fault."
    if control.outcome == Outcome.FAILED:
        return f"It failed on {control.host} too, so check the test image and flavor."
    if control.outcome or control.ended_at:
        return f"The check on {control.host} gave no result, so the fault may be the image's."
    return f"The same server is being tried on {control.host}."


@dataclass(frozen=True)
class _Report(Cell):
    boot: TestBoot

    def html(self) -> SafeString:
        return format_html('<span class="prose">{}: {}</span>', cell(self.boot.requested_at).html(), self.text)


def report(boot: TestBoot | None) -> Cell:
    return _Report(summary(boot), boot) if boot else Cell("")


def credential_buttons(cloud: Cloud) -> list[Button]:
    if not (credential := getattr(cloud, "boot_credential", None)):
        url = f"{reverse('openstack-boot-credential-new')}?cloud={cloud.pk}"
        return [Button("Allow test boots", url, Role.ADMIN, method="get")]
    edit = reverse("openstack-boot-credential-edit", args=[credential.pk])
    remove = reverse("api:openstack-boot-credential-detail", args=[credential.pk])
    warning = f"Remove the boot credential of {cloud}? It stays valid in Keystone until you delete it there."
    return [
        Button("Edit boot credential", edit, Role.ADMIN, method="get"),
        Button("Remove boot credential", remove, Role.ADMIN, warning, "delete").about(credential.pk),
    ]
