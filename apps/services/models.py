"""Two sides, kept apart so that they can be compared: what agents report, and what the catalog lists."""

import json

import msgspec
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.agents.models import Host
from apps.core.models import History
from apps.services.endpoints import endpoint, other_endpoints
from apps.services.external import models as external_models  # noqa: F401  (Django looks for models only here)
from apps.services.indexed import Indexed
from trimtab_agent.shared import services as shared
from trimtab_agent.shared import wire
from trimtab_agent.shared.credentials import ANONYMOUS_PROOF, sha256

UNCHECKED = "unchecked"
ORDERS_TOPIC = "service-orders/"
DIGEST_TOPIC = "service-digest/"


class Sync(models.TextChoices):
    IN_SYNC = wire.IN_SYNC, "In sync"
    ZOMBIE = wire.ZOMBIE
    ORPHAN = wire.ORPHAN
    STALE = wire.STALE
    UNAUTHORIZED = wire.UNAUTHORIZED
    EVICTED = wire.EVICTED


def orders_topic(host_id: int) -> str:
    return f"{ORDERS_TOPIC}{host_id}"


def digest_topic(host_id: int) -> str:
    return f"{DIGEST_TOPIC}{host_id}"


class HostReport(models.Model):
    """What a host's agent last said, apart from its services."""

    host = models.OneToOneField(Host, models.CASCADE, primary_key=True, related_name="+")
    agent_id = models.UUIDField(null=True)
    seq = models.BigIntegerField(default=0)
    last_act = models.BigIntegerField(default=0)
    digest = models.CharField(max_length=64, blank=True)
    node_checks = models.JSONField(default=list)
    problems = models.JSONField(default=list)
    impairments = models.JSONField(default=list)
    reload_order = models.BigIntegerField(default=0, help_text='The number of a pending "sync now", or 0.')

    def __str__(self) -> str:
        return str(self.host)

    def checks(self) -> tuple[shared.Check, ...]:
        return msgspec.convert(self.node_checks, tuple[shared.Check, ...])

    def file_problems(self) -> tuple[shared.FileProblem, ...]:
        return msgspec.convert(self.problems, tuple[shared.FileProblem, ...])

    def own_trouble(self) -> tuple[shared.Impairment, ...]:
        return msgspec.convert(self.impairments, tuple[shared.Impairment, ...])


class ServiceQuerySet(models.QuerySet["Service"]):
    def in_fleet(self) -> "ServiceQuerySet":
        return self.filter(host__retired_at=None).select_related("host")


class Service(models.Model):
    """A service as its agent reports it, with the server's verdict on it."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="+")
    service_id = models.TextField()
    name = models.TextField()
    name_key = models.TextField(db_index=True, help_text="The name in lower case.")
    reported = models.JSONField()
    digest = models.CharField(max_length=64)
    token_digest = models.CharField(max_length=64, db_index=True, editable=False)
    file = models.TextField(blank=True)

    granted = models.BooleanField(default=False, help_text="Once true, it stays listed even if its token lapses.")
    last_allowed = models.JSONField(
        null=True, editable=False, help_text="The definition that stays listed, while the reported one lacks the right."
    )
    sync = models.CharField(max_length=16, choices=Sync, db_index=True)
    reason = models.TextField(blank=True)
    sync_since = models.DateTimeField(default=timezone.now)
    sync_index = models.BigIntegerField(default=0, editable=False, help_text="The change index at `sync_since`.")
    status = models.CharField(max_length=16, choices=[(each, each) for each in (*shared.STATUSES, UNCHECKED)])

    objects = ServiceQuerySet.as_manager()

    class Meta:
        ordering = ["name_key", "host_id", "service_id"]
        constraints = [models.UniqueConstraint("host", "service_id", name="one_service_an_id")]

    def __str__(self) -> str:
        return f"{self.service_id} on {self.host}"

    def get_absolute_url(self) -> str:
        return reverse("service", args=[self.pk])

    def report(self) -> shared.ServiceReport:
        return msgspec.convert(self.reported, shared.ServiceReport)

    def listing(self) -> shared.ServiceReport:
        """What the catalog shows once it is granted: the reported health, under the last definition allowed."""
        allowed = {"service": self.last_allowed} if self.last_allowed else {}
        return msgspec.convert(self.reported | allowed, shared.ServiceReport)

    @property
    def shown_status(self) -> str:
        """For people. To the catalog's readers, and in the API, maintenance is critical."""
        return "maintenance" if self.granted and self.host.maintenance else self.status

    @property
    def endpoint(self) -> str:
        service = self.report().service
        return endpoint(service.address or self.host.address, service.port)

    @property
    def other_endpoints(self) -> list[str]:
        return other_endpoints(self.report().service, self.host.address)

    @property
    def definition_digest(self) -> str:
        return sha256(json.dumps(self.reported["service"], sort_keys=True))

    @property
    def is_tokenless_file(self) -> bool:
        return bool(self.file) and self.token_digest == sha256(ANONYMOUS_PROOF)


class Ruling(models.Model):
    """An operator's word on a service name on a host. It outranks every token, and stands until it is lifted."""

    class Decision(models.TextChoices):
        APPROVED = "approved"
        EVICTED = "evicted"

    host = models.ForeignKey(Host, models.CASCADE, related_name="+")
    name = models.TextField()
    name_key = models.TextField()
    decision = models.CharField(max_length=16, choices=Decision)
    decided_by = models.TextField()
    decided_at = models.DateTimeField(default=timezone.now)
    index = models.BigIntegerField(default=0, editable=False, help_text="The change index at `decided_at`.")
    definitions = models.JSONField(default=list, editable=False, help_text="Digests of those that were approved.")
    tokenless_files = models.BooleanField(
        default=False, editable=False, help_text="A file with no token was approved, so such files may change."
    )

    class Meta:
        ordering = ["-decided_at", "-id"]
        constraints = [models.UniqueConstraint("host", "name_key", name="one_ruling_a_name")]

    def __str__(self) -> str:
        return f"{self.name} on {self.host}"

    def approves(self, service: Service) -> bool:
        """Only what the operator saw, or an approval would give a dead token its rights back."""
        if self.decision != self.Decision.APPROVED:
            return False
        return (self.tokenless_files and service.is_tokenless_file) or service.definition_digest in self.definitions


class Grant(models.Model):
    """A service name that the host's catalog declares. It counts like an approval, for a service from a file."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="+")
    name_key = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint("host", "name_key", name="one_grant_a_name")]

    def __str__(self) -> str:
        return f"{self.name_key} on {self.host}"


class CatalogNode(Indexed):
    host = models.OneToOneField(Host, models.CASCADE, primary_key=True, related_name="+")
    name = models.TextField()
    name_key = models.TextField(db_index=True)
    node_id = models.TextField(blank=True)
    address = models.TextField(blank=True)
    meta = models.JSONField(default=dict)

    def __str__(self) -> str:
        return self.name


class CatalogService(Indexed):
    node = models.ForeignKey(CatalogNode, models.CASCADE, related_name="services")
    service_id = models.TextField()
    name_key = models.TextField(db_index=True)
    definition = models.JSONField()
    withdrawn = models.BooleanField(default=False, help_text="No read shows it, but its health is still judged.")

    class Meta:
        constraints = [models.UniqueConstraint("node", "service_id", name="one_listing_an_id")]

    def __str__(self) -> str:
        return self.service_id

    def service(self) -> shared.Service:
        return msgspec.convert(self.definition, shared.Service)


class CatalogCheck(Indexed):
    node = models.ForeignKey(CatalogNode, models.CASCADE, related_name="checks")
    service = models.ForeignKey(CatalogService, models.CASCADE, null=True, related_name="checks")
    check_id = models.TextField()
    name = models.TextField()
    type = models.CharField(max_length=16, blank=True)
    status = models.CharField(max_length=16, db_index=True)
    output = models.TextField(blank=True)
    notes = models.TextField(blank=True)
    status_since = models.DateTimeField()
    status_began = models.FloatField(null=True, editable=False, help_text="By `clocks.listened`. None is long ago.")
    awaited = models.BooleanField(default=False, help_text="The agent has not probed it yet.")
    endpoint = models.TextField(blank=True, help_text="The port that it depends on, if that is known.")

    class Meta:
        # Without it, and without `service` in it, SQLite reads every host's own checks to find those of a few.
        indexes = [models.Index(fields=["node", "service"], condition=models.Q(service=None), name="checks_of_a_host")]

    def __str__(self) -> str:
        return self.check_id

    def result(self) -> shared.Check:
        return shared.Check(self.check_id, self.name, self.type, self.status, self.output, self.notes)  # type: ignore[arg-type]


class Removal(models.Model):
    """Something critical that has gone. The next report of health uses it up, to say that this was no cure."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="+")
    service_id = models.TextField(blank=True, help_text="Empty for a check of the host.")
    name_key = models.TextField(blank=True)
    check_id = models.TextField(blank=True, help_text="Empty when the agent dropped the whole service, unasked.")

    def __str__(self) -> str:
        return self.check_id or self.service_id


class CheckChange(History):
    """The history of a check's status. It outlasts the check."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="+")
    service_id = models.TextField(blank=True)
    check_id = models.TextField()
    at = models.DateTimeField()
    previous = models.CharField(max_length=16, blank=True, help_text="Empty when the check was new.")
    status = models.CharField(max_length=16)
    output = models.TextField(blank=True)

    class Meta:
        ordering = ["-id"]
        indexes = [
            models.Index(fields=["at"], name="check_changes_by_time"),
            models.Index(fields=["host", "at"], name="check_changes_of_a_host"),
        ]

    def __str__(self) -> str:
        return f"{self.check_id}: {self.status}"
