from collections.abc import Iterable
from typing import Any
from uuid import UUID

import msgspec
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.agents.liveness import Liveness
from apps.agents.models import Agent, Host
from apps.core import clocks
from apps.hypervisors.models.observed import Observed, ObservedQuerySet
from trimtab_agent.shared import guests

HYPERVISOR_TOPIC = "hypervisor/"
ORDERS_TOPIC = "guest-orders/"
NEARLY_FULL = 0.05  # the share of a pool that is free


class HypervisorQuerySet(ObservedQuerySet["Hypervisor"]):
    def known(self) -> "HypervisorQuerySet":
        return self.filter(host__retired_at=None).select_related("host__environment", "agent")

    def in_fleet(self) -> "HypervisorQuerySet":
        return self.known().filter(admitted=True)

    def simulated(self) -> "HypervisorQuerySet":
        return self.in_fleet().filter(driver=guests.SIMULATED)


class Hypervisor(Observed, models.Model):
    """A host whose agent runs with --libvirt, as it last reported."""

    class State(models.TextChoices):
        HEALTHY = "healthy"
        DEGRADED = "degraded"
        BROKEN = "broken"
        MAINTENANCE = "maintenance"
        UNKNOWN = "unknown"

    NEEDS_SIGHT = (State.HEALTHY,)

    host = models.OneToOneField(Host, models.CASCADE, primary_key=True, related_name="hypervisor")
    agent = models.ForeignKey(Agent, models.CASCADE, related_name="+")
    admitted = models.BooleanField(default=False, help_text="Whether that agent may be given guests.")
    cordon = models.TextField(blank=True, help_text="Who set it, and why; empty while it is in service.")
    state = models.CharField(max_length=16, choices=State, default=State.HEALTHY)
    state_since = models.DateTimeField(default=timezone.now)
    state_began = models.FloatField(default=clocks.listened, editable=False)
    reason = models.TextField(blank=True, help_text="Why it is not healthy.")
    score = models.FloatField(default=0, help_text="As last sampled, like the penalty.")
    penalty = models.FloatField(default=0)

    run = models.PositiveIntegerField(default=0, help_text="The agent's run that reported last.")
    seq = models.BigIntegerField(default=0)
    reported_at = models.DateTimeField(default=timezone.now)
    reported = models.FloatField(default=clocks.listened, editable=False)
    overdue = models.BooleanField(default=False, help_text="Its agent is alive, and has stopped reporting on guests.")
    driver = models.CharField(max_length=256, blank=True)
    problem = models.TextField(blank=True, help_text="Why libvirt cannot be read.")
    pool = models.TextField(blank=True)
    vcpus = models.PositiveIntegerField(default=0)
    memory_mb = models.PositiveIntegerField(default=0)
    disk_gb = models.PositiveIntegerField(default=0)
    disk_free_gb = models.PositiveIntegerField(default=0)
    disk_written_gb = models.PositiveIntegerField(default=0, help_text="What its guests' own disks hold of the pool.")
    networks = models.JSONField(default=list, blank=True)
    bridges = models.JSONField(default=list, blank=True)
    unclaimed = models.JSONField(
        default=list, blank=True, help_text="Guests that no claim covers: others', and strays."
    )

    objects = HypervisorQuerySet.as_manager()
    usage: dict[str, Any]  # once `usage.measure` has set it

    class Meta:
        ordering = ["host__name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("hypervisor", args=[self.name])

    @property
    def name(self) -> str:
        return self.host.name

    @property
    def maintenance(self) -> str:
        """Why it is in that state: its host's maintenance, or a cordon, which affects nothing else on the host."""
        return str(self.host.maintenance or self.cordon)

    @property
    def shown_state(self) -> str:
        """Maintenance counts at once, though `state` follows only with the next turn of the job."""
        return self.State.MAINTENANCE.value if self.maintenance else super().shown_state

    @property
    def shown_reason(self) -> str:
        return self.maintenance or super().shown_reason

    @property
    def label(self) -> str:
        """For sentences, which travel to where no page can say that it is simulated."""
        return f"{self.name} (simulated)" if self.is_simulated else self.name

    @property
    def topic(self) -> str:
        return f"{HYPERVISOR_TOPIC}{self.pk}"

    @property
    def orders_topic(self) -> str:
        return f"{ORDERS_TOPIC}{self.pk}"

    @property
    def is_simulated(self) -> bool:
        return self.driver == guests.SIMULATED

    @property
    def driver_in_words(self) -> str:
        return {guests.KVM: "KVM", guests.EMULATED: "emulation"}.get(self.driver, self.driver)

    @property
    def agent_is_alive(self) -> bool:
        return not self.agent.revoked_at and self.agent.liveness == Liveness.ALIVE

    @property
    def is_visible(self) -> bool:
        """Whether its last report can still be believed."""
        return self.agent_is_alive and not self.problem and not self.overdue

    @property
    def takes_orders(self) -> bool:
        """Stricter: an agent that has just stopped, or started again, gets nothing new until it reports."""
        return self.is_visible and bool(self.agent.session) and self.agent.run == self.run

    @property
    def other_data_gb(self) -> int:
        """What fills the pool's file system and no booking covers."""
        return max(0, self.disk_gb - self.disk_free_gb - self.disk_written_gb)

    @property
    def pool_is_nearly_full(self) -> bool:
        return self.disk_free_gb < self.disk_gb * NEARLY_FULL

    def unclaimed_guests(self) -> list[guests.Guest]:
        return msgspec.convert(self.unclaimed, list[guests.Guest])

    def set_unclaimed(self, unclaimed: Iterable[guests.Guest]) -> None:
        self.unclaimed = msgspec.to_builtins(sorted(unclaimed, key=lambda guest: guest.name))

    def stray(self, guest_id: UUID) -> guests.Guest | None:
        return next((each for each in self.unclaimed_guests() if each.ours and each.id == guest_id), None)


class Order(models.Model):
    """What a hypervisor is to do with one guest. The row stays until a result confirms it."""

    hypervisor = models.ForeignKey(Hypervisor, models.CASCADE, related_name="orders")
    guest = models.UUIDField()
    step = models.BigIntegerField()
    wish = models.CharField(max_length=16)
    force = models.BooleanField(default=False)
    given_at = models.DateTimeField(default=timezone.now)
    given = models.FloatField(default=clocks.listened, editable=False)
    not_before = models.FloatField(null=True, blank=True, help_text="After a failure: the uptime at which to resend.")
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["step", "id"]
        constraints = [models.UniqueConstraint(fields=["hypervisor", "guest"], name="one_order_a_guest")]

    def __str__(self) -> str:
        return f"{self.wish} {self.guest}"


class PenaltySample(models.Model):
    """A point on the chart of a hypervisor's penalty. One is added when the figures have moved."""

    hypervisor = models.ForeignKey(Hypervisor, models.CASCADE, related_name="samples")
    at = models.DateTimeField(default=timezone.now)
    score = models.FloatField()
    penalty = models.FloatField()

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["hypervisor", "at"])]

    def __str__(self) -> str:
        return f"{self.penalty:.2f}"
