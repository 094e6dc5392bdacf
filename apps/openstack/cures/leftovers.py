"""The finding for a test server that Trimtab has not been able to remove."""

from collections.abc import Sequence

from django.urls import reverse

from apps.core.actor import Role
from apps.core.pages.cells import Button
from apps.findings.actions import changes_in, store_changes
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Cause, Deliberate, Observation, Place, facts
from apps.openstack.cures.models import SERVER_PREFIX, TestBoot, TestBootQuerySet
from trimtab_agent.watch.text import shell_word

SCOPE, SOURCE = "openstack-test-boots", "openstack"
_GIVE_UP = "Stop trying to delete this server? If it exists, it stays until somebody deletes it."


def report(overdue: Sequence[TestBoot]) -> None:
    """The finding has no host, so that it outlives the removal of its cloud. It stays until the test boot ends."""
    seen = [_described(boot) for boot in overdue]
    store_changes(changes_in(SCOPE, seen, _how_it_ended, SOURCE, lambda each: _boot_of(each).unfinished().exists()))


def _boot_of(finding: Finding) -> TestBootQuerySet:
    return TestBoot.objects.filter(pk=finding.subject.removeprefix(SERVER_PREFIX))


def _how_it_ended(finding: Finding) -> str:
    is_gone = _boot_of(finding).filter(state=TestBoot.State.DONE).exists()
    return "" if is_gone else Deliberate("An admin gave up on it. Whether the server is gone is not known.")


def _described(boot: TestBoot) -> Observation:
    why = boot.problem or "Nova has accepted the delete, but the host has not carried it out."
    is_left = "is still" if boot.server_id and not boot.problem else "may be left"
    first = "Check the cloud and its boot credential" if boot.problem else "Restart nova-compute on that host"
    command = f"openstack server delete {shell_word(boot.server_id)}"
    if not boot.server_id:
        command = f"openstack server delete --all-projects {boot.server_name}"
    url = reverse("api:openstack-test-boot-give-up", args=[boot.pk])
    return Observation(
        Kind.TESTBOOT_LEFTOVER,
        Place(),
        boot.server_name,
        f"A test server {is_left} on {boot.host} in the cloud {boot.cloud_name}. {why}",
        f"Trimtab keeps trying. {first}, or delete it yourself: {command}",
        Cause(f"{SCOPE} {boot.cloud_name}", f"Test servers are left in {boot.cloud_name}"),
        [Button("Give up", url, Role.ADMIN, _GIVE_UP).about(boot.pk)],
        facts(
            {"Cloud": boot.cloud_name, "Hypervisor": boot.host, "Server": boot.server_id, "Project": boot.project_id}
        ),
        [command],
    )
