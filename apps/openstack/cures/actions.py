from django.core.exceptions import ValidationError
from django.db.models import Q

from apps.core import audit, clocks
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.core.errors import Conflict
from apps.core.models import Restore
from apps.openstack.actions import SECRET, checked_secret
from apps.openstack.cures import transitions
from apps.openstack.cures.models import TEST_BOOTS_TOPIC, BootCredential, TestBoot
from apps.openstack.models import ComputeHost
from trimtab_agent.shared.credentials import bare_secret


@writing()
def save_boot_credential(
    credential: BootCredential, *, actor: Actor, application_credential_secret: str | None = None
) -> None:
    """With None, the stored secret stays."""
    actor.require(Role.ADMIN)
    stored = BootCredential.objects.filter(pk=credential.pk).first()
    if stored and stored.cloud_id != credential.cloud_id:
        raise ValidationError({"cloud": "A credential stays with its cloud. Add another."})
    credential.application_credential_id = bare_secret(credential.application_credential_id)
    if application_credential_secret is not None:
        credential.sealed_application_credential_secret = checked_secret(bare_secret(application_credential_secret))
        credential.entered_for = credential.destination
    elif stored is None:
        raise ValidationError({SECRET: "This field is required."})
    elif not credential.is_usable:
        raise ValidationError({SECRET: "The cloud's address or CA has changed since it was entered. Enter it again."})
    credential.image_in_doubt = False
    audit.save(credential, actor)
    TestBoot.objects.unfinished().exclude(problem="").update(next_step=0)  # it may be what they wait for
    touch(TEST_BOOTS_TOPIC)


@writing()
def delete_boot_credential(credential: BootCredential, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    audit.delete(credential, actor)


@writing()
def start_test_boot(host: ComputeHost, *, actor: Actor) -> TestBoot:
    actor.require(Role.OPERATOR)
    if why := why_no_test_boot(host):
        raise Conflict(why)
    return transitions.request(BootCredential.objects.get(cloud=host.cloud_id), host.name, actor)


def why_no_test_boot(host: ComputeHost) -> str:
    credential = BootCredential.objects.filter(cloud=host.cloud_id).first()
    if credential is None:
        return f"Trimtab only reads {host.cloud}. For test boots, an admin must give it a boot credential."
    if not credential.is_usable:
        return f"The address or CA of {host.cloud} has changed, so an admin must enter its boot credential again."
    unfinished = TestBoot.objects.unfinished().filter(cloud=host.cloud_id)
    if unfinished.filter(Q(host=host.name) | Q(control_of__host=host.name)).exists():
        return f"A test boot of {host} is under way already."
    if not host.enabled or host.state == ComputeHost.State.DOWN:
        return f"Nova builds nothing on {host} while its compute service is {'down' if host.enabled else 'disabled'}."
    return Restore.why_held()


@writing()
def give_up(boot: TestBoot, *, actor: Actor) -> None:
    """For a server that cannot be reached any more. This erases the test boot's copy of the credential."""
    actor.require(Role.ADMIN)
    boot.refresh_from_db()
    if boot.ended_at:
        raise Conflict("This test boot has ended.")
    if not boot.is_overdue(clocks.uptime()):
        raise Conflict("This test boot is not stuck, and will delete its server by itself.")
    transitions.end(boot, TestBoot.State.ABANDONED, actor)
