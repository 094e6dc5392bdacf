import uuid

import msgspec
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from apps.access.models import Tenant
from apps.core import clocks
from apps.core.actor import Actor, Role
from apps.core.changes import touch
from apps.core.sealed_fields import SealedTextField
from apps.core.validators import validate_labels, validate_name
from apps.hypervisors.addresses import Addresses, judge
from apps.hypervisors.models.hypervisors import Hypervisor
from apps.hypervisors.models.images import Image
from apps.hypervisors.models.observed import Observed, ObservedQuerySet
from apps.hypervisors.scheduler.inputs import Resources
from apps.hypervisors.ssh_keys import validate_ssh_keys
from trimtab_agent.shared import catalog, guests

MOST_USER_DATA = 64 * 1024
validate_instance_name = RegexValidator(
    r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,62}\Z",
    "A name is up to 63 letters, digits, dots, dashes and underscores, starting with a letter or digit.",
)


def _between(least: int, most: int) -> list[MinValueValidator | MaxValueValidator]:
    return [MinValueValidator(least), MaxValueValidator(most)]


def _optional_name(help_text: str) -> models.CharField:
    return models.CharField(max_length=253, blank=True, validators=[validate_name], help_text=help_text)


class InstanceQuerySet(ObservedQuerySet["Instance"]):
    def kept(self) -> "InstanceQuerySet":
        return self.exclude(state=Instance.State.DELETED)

    def visible_to(self, actor: Actor) -> "InstanceQuerySet":
        instances = self.for_showing().select_related("tenant", "hypervisor__host")
        return instances if actor.has(Role.VIEWER) else instances.filter(tenant__name=actor.tenant)


class Instance(Observed, models.Model):
    """A virtual machine. A deleted one's row stays, with its decisions."""

    class State(models.TextChoices):
        PENDING = "pending"
        BUILDING = "building"
        STARTING = "starting"
        RUNNING = "running"
        REBOOTING = "rebooting"
        STOPPING = "stopping"
        STOPPED = "stopped"
        UNKNOWN = "unknown"
        UNBOOTABLE = "unbootable"
        LOST = "lost"
        FAILED = "failed"
        DELETING = "deleting"
        DELETED = "deleted"

    class Goal(models.TextChoices):
        RUNNING = "running"
        STOPPED = "stopped"
        DELETED = "deleted"

    NEEDS_SIGHT = (State.RUNNING, State.STOPPED)

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    name = models.CharField(max_length=63, validators=[validate_instance_name])
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="instances")
    image = models.ForeignKey(Image, models.SET_NULL, null=True, related_name="instances")
    image_name = models.TextField(blank=True, editable=False, help_text="Outlasts the image.")
    vcpus = models.PositiveIntegerField("vCPUs", validators=_between(1, 240))
    memory_mb = models.PositiveIntegerField("memory (MiB)", validators=_between(16, 2**24))
    disk_gb = models.PositiveIntegerField("disk (GiB)", validators=_between(1, 2**16))
    network = _optional_name("A libvirt network. With neither this nor a bridge, the guest has no interface.")
    bridge = _optional_name("A bridge on the hypervisor.")
    ssh_keys = models.JSONField("SSH keys", default=list, blank=True, validators=[validate_ssh_keys])
    user_data = SealedTextField(blank=True, editable=False, help_text="For cloud-init. Erased once it is built.")
    environment = _optional_name("Only on hypervisors in this environment.")
    labels = models.JSONField(
        default=dict, blank=True, validators=[validate_labels], help_text="Only on hypervisors with these labels."
    )
    affinity = _optional_name("The tenant's instances that share this word go on one hypervisor.")
    anti_affinity = _optional_name("The tenant's instances that share this word go on different hypervisors.")

    idempotency_key = models.CharField(max_length=255, blank=True, editable=False)
    request_digest = SealedTextField(blank=True, editable=False)  # in clear, it would confirm a guess at user data
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    created = models.FloatField(default=clocks.listened, editable=False)
    created_by = models.TextField(blank=True, editable=False)

    goal = models.CharField(max_length=16, choices=Goal, default=Goal.RUNNING, editable=False)
    state = models.CharField(max_length=16, choices=State, default=State.PENDING, editable=False)
    state_since = models.DateTimeField(default=timezone.now, editable=False)
    reason = models.TextField(blank=True, editable=False)
    hypervisor = models.ForeignKey(Hypervisor, models.SET_NULL, null=True, editable=False, related_name="instances")
    refusal = models.JSONField(null=True, editable=False, help_text="When and why the scheduler gave up.")
    leases = models.JSONField(null=True, editable=False, help_text="As last reported, while its guest ran.")
    dns_label = models.CharField(max_length=63, blank=True, editable=False)

    objects = InstanceQuerySet.as_manager()

    class Meta:
        ordering = ["-created_at", "id"]
        indexes = [models.Index(fields=["state", "created_at"])]
        constraints = [
            models.UniqueConstraint("tenant", "name", condition=~Q(state="deleted"), name="one_instance_a_name"),
            models.UniqueConstraint(
                "tenant", "idempotency_key", condition=~Q(idempotency_key=""), name="one_instance_a_key"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.tenant}/{self.name}"

    def get_absolute_url(self) -> str:
        return reverse("instance", args=[self.pk])

    def clean(self) -> None:
        if self.network and self.bridge:
            raise ValidationError({"bridge": "Give a network or a bridge, not both."})
        if len(self.user_data.encode()) > MOST_USER_DATA:
            raise ValidationError({"user_data": f"This is larger than {MOST_USER_DATA // 1024} KiB."})

    @property
    def size(self) -> Resources:
        return Resources(self.vcpus, self.memory_mb, self.disk_gb)

    @property
    def size_in_words(self) -> str:
        return f"{self.vcpus} vCPU, {self.memory_mb} MiB, {self.disk_gb} GiB"

    @property
    def is_simulated(self) -> bool:
        return self.hypervisor is not None and self.hypervisor.is_simulated

    @property
    def addresses(self) -> Addresses:
        return self._addresses_when(self.state)

    @property
    def shown_addresses(self) -> Addresses:
        """Agents go on answering with `addresses` while Trimtab is blind, as they do while it is away."""
        is_in_doubt = self.is_in_doubt or (self.addresses.ips and self.is_blind)
        return self._addresses_when(self.State.UNKNOWN if is_in_doubt else self.state)

    def _addresses_when(self, state: str) -> Addresses:
        leases = None if self.leases is None else msgspec.convert(self.leases, guests.Leases)
        return judge(state, self.network, self.bridge, leases)

    @property
    def dns_name(self) -> str | None:
        """None where DNS cannot carry its tenant's name."""
        is_named = self.dns_label and self.state != self.State.DELETED and all(self.tenant.name.split("."))
        return f"{self.dns_label}.{self.tenant.name.lower()}.instance.consul" if is_named else None

    @property
    def remains(self) -> str:
        """What deleting it cannot remove, as a sentence. Empty if nothing."""
        if self.hypervisor is None or not self.hypervisor.host.retired_at:
            return ""
        guest = self.attempts.filter(outcome=Attempt.Outcome.BUILT).first()
        if guest is None:  # it never ran
            return ""
        return (
            f"Its host {self.hypervisor} was retired, so Trimtab cannot remove its guest or its disk. "
            f"If that machine still exists, the guest {guest} may still run there, with its disk in "
            f"{self.hypervisor.pool}/guests/{guest}."
        )

    def become(self, state: str, reason: str = "", **also: object) -> None:
        since = self.state_since if state == self.state else timezone.now()
        self._change(state=state, state_since=since, reason=reason, **also)

    def note_leases(self, guest: guests.Guest | None) -> None:
        """Takes its guest as a report lists it. A lease outlasts a guest's run, so only a running one's counts."""
        leases = None
        if guest and guest.leases is not None and guest.power == guests.RUNNING:
            usable = guests.usable_addresses(guest.leases.addresses)
            leases = msgspec.structs.asdict(guest.leases) | {"addresses": list(usable)}
        if leases != self.leases:
            self._change(leases=leases)

    def _change(self, **values: object) -> None:
        """Tells the agents' DNS of whatever that does to its addresses."""
        before = self.addresses
        for name, value in values.items():
            setattr(self, name, value)
        self.save(update_fields=values)
        if (before.ips or self.addresses.ips) and before != self.addresses:
            touch(catalog.tenant_topic(self.tenant.name))


class AttemptQuerySet(models.QuerySet["Attempt"]):
    def claiming(self) -> "AttemptQuerySet":
        return self.filter(claims=True)

    def canaries(self) -> "AttemptQuerySet":
        return self.filter(instance=None, test_spec__isnull=True)


class Attempt(models.Model):
    """One build on one hypervisor, and its claim on capacity there. Its ID is the guest's.

    A canary has no instance, and neither has a test build.
    """

    class Outcome(models.TextChoices):
        BUILDING = "building"
        BUILT = "built"  # an instance's winner, or a canary that passed
        FAILED = "failed"
        CANCELLED = "cancelled"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    instance = models.ForeignKey(Instance, models.CASCADE, null=True, blank=True, related_name="attempts")
    hypervisor = models.ForeignKey(Hypervisor, models.CASCADE, related_name="attempts")
    decision = models.JSONField(null=True, blank=True)
    outcome = models.CharField(max_length=16, choices=Outcome, default=Outcome.BUILDING, db_index=True)
    reason = models.TextField(blank=True)
    blameless = models.BooleanField(default=False)
    stalled = models.BooleanField(default=False)
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, blank=True)
    # The times above are for people. Deadlines and evidence go by these readings of the listening clock.
    started = models.FloatField(default=clocks.listened, editable=False)
    ended = models.FloatField(null=True, editable=False)

    test_spec = models.JSONField(null=True, editable=False, help_text="What a test build builds; empty for any other.")
    test_image = models.ForeignKey(Image, models.SET_NULL, null=True, editable=False, related_name="test_builds")

    claims = models.BooleanField(default=False, help_text="Until the agent confirms that nothing of it is left.")
    power = models.CharField(max_length=256, blank=True, help_text="As last reported; empty if it was not listed.")
    why_off = models.CharField(max_length=256, blank=True)
    boot_failure = models.CharField(max_length=256, blank=True)

    objects = AttemptQuerySet.as_manager()

    class Meta:
        ordering = ["started", "started_at"]
        indexes = [models.Index(fields=["hypervisor"], condition=Q(claims=True), name="claims_by_hypervisor")]
        constraints = [
            models.UniqueConstraint(
                "instance", condition=Q(outcome__in=["building", "built"]), name="one_live_attempt_an_instance"
            )
        ]

    def __str__(self) -> str:
        return str(self.pk)

    def spans_a_break(self) -> bool:
        """Whether the server was away for some of it, and the image with it."""
        return clocks.has_broken_off_since(self.started)

    def end(self, outcome: str, reason: str = "") -> None:
        self.outcome, self.reason, self.ended_at, self.ended = outcome, reason, timezone.now(), clocks.listened()
        self.save()


class Console(models.Model):
    """The end of an instance's serial log."""

    instance = models.OneToOneField(Instance, models.CASCADE, primary_key=True, related_name="+")
    serial_log = SealedTextField(blank=True)

    def __str__(self) -> str:
        return str(self.pk)

    @classmethod
    def of(cls, instance: Instance) -> str:
        return cls.objects.filter(instance=instance).values_list("serial_log", flat=True).first() or ""
