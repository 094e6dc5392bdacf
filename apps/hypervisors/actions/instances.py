import json
from dataclasses import asdict, dataclass, field

from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.access.models import DEFAULT_TENANT, Tenant
from apps.agents.models import Environment
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.core.errors import Conflict, Forbidden
from apps.hypervisors import attempts, dns, orders, quotas
from apps.hypervisors.anti_entropy import bury, reconcile
from apps.hypervisors.images import store
from apps.hypervisors.models import Attempt, Image, Instance
from apps.hypervisors.user_data import clean_user_data
from trimtab_agent.shared import catalog, guests
from trimtab_agent.shared.credentials import sha256
from trimtab_agent.shared.text import quoted

Goal, State = Instance.Goal, Instance.State
# The scheduler rules on a quarantine, and the disk on a missing file.
_UNUSABLE = {
    Image.State.CHECKING: "is still being checked.",
    Image.State.REJECTED: "was rejected.",
    Image.State.UNBOOTABLE: "cannot boot.",
}


@dataclass(frozen=True)
class Launch:
    """A request for an instance, as a caller gives it."""

    image: str
    vcpus: int
    memory_mb: int
    name: str = ""
    disk_gb: int | None = None  # None for the image's own size
    tenant: str = ""
    network: str = ""
    bridge: str = ""
    ssh_keys: list[str] = field(default_factory=list)
    user_data: str = field(default="", repr=False)
    environment: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    affinity: str = ""
    anti_affinity: str = ""


@writing()
def create_instance(launch: Launch, *, actor: Actor, key: str = "") -> tuple[Instance, bool]:
    """Also returns whether it is new: a request that repeats a key gets the instance that the first one made."""
    actor.require_owner(launch.tenant or actor.tenant)
    instance, is_new = _admit(launch, actor, key)
    if is_new:
        if not instance.tenant.instances.exists():
            touch(catalog.ALL_TENANTS)  # an agent's DNS asks only about the tenants that it knows of
        instance.dns_label = dns.label_for(instance)
        instance.save(force_insert=True)
        image, size = instance.image_name, instance.size_in_words
        audit.record(actor, "instance.create", instance, id=instance.pk, image=image, size=size)
        touch(attempts.PENDING_TOPIC)
    return instance, is_new


def draft_instance(launch: Launch, *, actor: Actor, key: str = "") -> Instance:
    """What `create_instance` would return or raise, with nothing saved. It needs no name.

    A dry run shows the fleet, so it is not for tenants.
    """
    actor.require(Role.VIEWER)
    return _admit(launch, actor, key, skip=[] if launch.name else ["name"])[0]


def _admit(launch: Launch, actor: Actor, key: str, skip: list[str] | None = None) -> tuple[Instance, bool]:
    """Every check on a request, for launches and dry runs alike."""
    tenant, digest = _tenant_for(launch, actor), sha256(json.dumps(asdict(launch), sort_keys=True))
    if earlier := tenant.instances.filter(idempotency_key=key).first() if key else None:
        if earlier.request_digest != digest:
            raise Conflict(f"This idempotency key was used for a different request, which made {earlier}.")
        return earlier, False
    instance = _draft(launch, tenant, skip)
    instance.idempotency_key, instance.request_digest, instance.created_by = key, digest, actor.name
    if not actor.has(Role.VIEWER):
        _require_link(instance)
    if namesake := tenant.instances.kept().filter(name__iexact=instance.name).first():
        raise ValidationError({"name": f"{tenant} already has an instance named {namesake.name}."})
    quotas.require_room(instance)
    return instance, True


def _tenant_for(launch: Launch, actor: Actor) -> Tenant:
    name = launch.tenant or actor.tenant or DEFAULT_TENANT
    if tenant := Tenant.default() if name == DEFAULT_TENANT else Tenant.objects.filter(name=name).first():
        return tenant
    raise ValidationError({"tenant": f"There is no tenant {quoted(name)}."})


def _draft(launch: Launch, tenant: Tenant, skip: list[str] | None) -> Instance:
    image = _usable_image(launch.image, tenant)
    disk_gb = image.least_disk_gb if launch.disk_gb is None else launch.disk_gb
    instance = Instance(
        **asdict(launch) | {"tenant": tenant, "image": image, "disk_gb": disk_gb}, image_name=image.name
    )
    instance.created_at = timezone.now()
    instance.full_clean(["tenant", "image", *(skip or ())], validate_unique=False, validate_constraints=False)
    instance.user_data = clean_user_data(instance.user_data)
    if instance.environment and not Environment.objects.filter(name=instance.environment).exists():
        raise ValidationError({"environment": f"There is no environment {instance.environment}."})
    if disk_gb < image.least_disk_gb:
        raise ValidationError({"disk_gb": f"The image {image.name} needs at least {image.least_disk_gb} GiB."})
    return instance


def _usable_image(name: str, tenant: Tenant) -> Image:
    image = Image.objects.named_for(tenant, name)
    if image is None:
        raise ValidationError({"image": f"There is no image {quoted(name)} that {tenant} may use."})
    if what := _UNUSABLE.get(Image.State(image.state)):
        raise ValidationError({"image": f"The image {name} {what} {image.reason}".strip()})
    if fault := store.fault_of(image):
        raise Conflict(f"The image {name} cannot be used. {fault}")
    return image


def _require_link(instance: Instance) -> None:
    """A hypervisor's bridges reach networks that a tenant has no business on."""
    tenant = instance.tenant
    for kind, asked, allowed in (
        ("network", instance.network, tenant.networks),
        ("bridge", instance.bridge, tenant.bridges),
    ):
        if asked and asked not in allowed:
            raise Forbidden(f"{tenant} may not use the {kind} {asked}. It may use: {', '.join(allowed) or 'none'}.")


def start_instance(instance: Instance, *, actor: Actor) -> None:
    _switch(instance, guests.START, Goal.RUNNING, False, actor)


def stop_instance(instance: Instance, *, actor: Actor, force: bool = False) -> None:
    _switch(instance, guests.STOP, Goal.STOPPED, force, actor)


def force_stop_instance(instance: Instance, *, actor: Actor) -> None:
    stop_instance(instance, actor=actor, force=True)


def reboot_instance(instance: Instance, *, actor: Actor, force: bool = False) -> None:
    _switch(instance, guests.REBOOT, Goal.RUNNING, force, actor)


@writing()
def _switch(instance: Instance, wish: str, goal: str, force: bool, actor: Actor) -> None:
    actor.require_owner(instance.tenant.name)
    instance.refresh_from_db()
    winner = instance.attempts.claiming().filter(outcome=Attempt.Outcome.BUILT).first()
    if winner is None or instance.goal == Goal.DELETED or (instance.state == State.LOST and not winner.power):
        raise Conflict(f"{instance.name} is {instance.state}, so it has no guest to {wish}.")
    if wish == guests.REBOOT and instance.state not in (State.RUNNING, State.REBOOTING, State.UNBOOTABLE):
        raise Conflict(f"{instance.name} is {instance.state}. Only a running instance can be rebooted.")
    if wish == guests.START and instance.state == State.STOPPING:  # its system would go on shutting down
        raise Conflict(f"{instance.name} is stopping. Start it once it has stopped; a forced stop is quicker.")
    instance.goal = goal
    instance.save(update_fields=["goal"])
    orders.give(winner.hypervisor_id, winner.pk, wish, force=force)
    audit.record(actor, f"instance.{wish}", instance, host=winner.hypervisor.name, **({"force": True} if force else {}))
    reconcile(winner.hypervisor)
    instance.refresh_from_db()


@writing()
def delete_instance(instance: Instance, *, actor: Actor) -> None:
    """One that has a guest is `deleting`, and holds its capacity, until the agent confirms that it is gone."""
    actor.require_owner(instance.tenant.name)
    instance.refresh_from_db()
    if instance.goal == Goal.DELETED:
        return
    instance.goal = Goal.DELETED
    instance.save(update_fields=["goal"])
    left = {"remains": remains} if (remains := instance.remains) else {}
    audit.record(actor, "instance.delete", instance, host=str(instance.hypervisor or ""), id=instance.pk, **left)
    if winner := instance.attempts.claiming().filter(outcome=Attempt.Outcome.BUILT).first():
        orders.give(winner.hypervisor_id, winner.pk, guests.DELETE)
    else:
        for attempt in instance.attempts.filter(outcome=Attempt.Outcome.BUILDING):
            attempts.cancel(attempt, f"{actor.name} deleted the instance.")
        bury(instance)
    if instance.hypervisor:
        reconcile(instance.hypervisor)
    instance.refresh_from_db()
