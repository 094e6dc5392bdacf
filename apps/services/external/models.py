"""Kept apart from the agents' part of the catalog, which anti-entropy holds to what agents report."""

import re
from collections.abc import Iterable

import msgspec
from django.db import models
from django.urls import reverse

from apps.agents.models import DEFAULT_ENVIRONMENT, Host
from apps.core.sealed_fields import SealedJSONField
from apps.findings.observations import Place
from apps.services.endpoints import endpoint, other_endpoints
from apps.services.indexed import Indexed
from trimtab_agent.shared import services as shared
from trimtab_agent.shared.text import HOST_NAME

UNCHECKED, UNLISTED = "unchecked", "unlisted"


def _shown(checks: Iterable["ExternalCheck"]) -> str:
    """Bad news is believed. "Passing" is a caller's word, and may be years old."""
    status = shared.worst(check.result().status for check in checks)
    return UNCHECKED if status == "passing" else status


class ExternalNodeQuerySet(models.QuerySet["ExternalNode"]):
    def listed(self) -> "ExternalNodeQuerySet":
        return self.filter(host=None)

    def whole(self) -> "ExternalNodeQuerySet":
        return self.select_related("host").prefetch_related("services", "checks")


class ExternalNode(Indexed):
    name = models.TextField()
    name_key = models.TextField(unique=True, help_text="The name in lower case.")
    node_id = models.TextField(blank=True)
    address = models.TextField(blank=True)
    tagged_addresses = models.JSONField(default=dict)
    meta = models.JSONField(default=dict)
    registered_at = models.DateTimeField(help_text="The last time, also if that changed nothing.")
    registered_by = models.TextField()
    deployed = models.BooleanField(default=False, help_text="It is as a token that may deploy there registered it.")
    host = models.ForeignKey(
        Host,
        models.CASCADE,
        null=True,
        related_name="+",
        help_text="Whose agent took it over. It is then unlisted, and keeps only the services left behind.",
    )

    objects = ExternalNodeQuerySet.as_manager()

    class Meta:
        ordering = ["name_key"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("external-node", args=[self.name])

    @property
    def environment(self) -> str:
        """As a host's, it is in the node meta. Empty if no environment could have that name."""
        name = self.meta.get("environment") or DEFAULT_ENVIRONMENT
        return name if re.fullmatch(HOST_NAME, name) else ""

    @property
    def place(self) -> Place:
        return Place(self.name, self.environment)

    @property
    def status(self) -> str:
        return UNLISTED if self.host_id else _shown(self.checks.all())

    def checks_of(self, service: "ExternalService | None" = None) -> list["ExternalCheck"]:
        key = service.pk if service else None
        return [check for check in self.checks.all() if check.service_id == key]


class ExternalService(Indexed):
    node = models.ForeignKey(ExternalNode, models.CASCADE, related_name="services")
    service_id = models.TextField()
    name_key = models.TextField(db_index=True)
    definition = models.JSONField()
    deployed_to = models.TextField(blank=True, help_text="The node's environment then, if its token may deploy there.")

    class Meta:
        ordering = ["name_key", "service_id"]
        constraints = [models.UniqueConstraint("node", "service_id", name="one_external_service_an_id")]

    def __str__(self) -> str:
        return f"{self.service_id} on {self.node}"

    def service(self) -> shared.Service:
        return msgspec.convert(self.definition, shared.Service)

    @property
    def name(self) -> str:
        return self.definition["name"]

    @property
    def environment(self) -> str:
        """Whose templates are given it. Or any token with service:write could get into another's load balancer."""
        is_deployed = self.node.deployed and self.deployed_to == self.node.environment.lower()
        return self.node.environment if is_deployed else ""

    @property
    def endpoint(self) -> str:
        service = self.service()
        return endpoint(service.address or self.node.address, service.port)

    @property
    def other_endpoints(self) -> list[str]:
        return other_endpoints(self.service(), self.node.address)

    @property
    def own_checks(self) -> list["ExternalCheck"]:
        return self.node.checks_of(self)

    @property
    def status(self) -> str:
        return UNLISTED if self.node.host_id else _shown(self.node.checks_of() + self.own_checks)


class ExternalCheck(Indexed):
    node = models.ForeignKey(ExternalNode, models.CASCADE, related_name="checks")
    service = models.ForeignKey(ExternalService, models.CASCADE, null=True, related_name="checks")
    check_id = models.TextField()
    name = models.TextField(blank=True)
    type = models.CharField(max_length=16, blank=True)
    status = models.CharField(max_length=16, db_index=True)
    output = models.TextField(blank=True)
    notes = models.TextField(blank=True)
    definition = SealedJSONField(default=dict, editable=False, help_text="Its URL and headers may hold secrets.")
    registered_at = models.DateTimeField()

    class Meta:
        ordering = ["check_id"]
        constraints = [models.UniqueConstraint("node", "check_id", name="one_external_check_an_id")]

    def __str__(self) -> str:
        return self.check_id

    def result(self) -> shared.Check:
        fields = {name: getattr(self, name) for name in ("name", "type", "status", "output", "notes")}
        return shared.Check(self.check_id, **fields)
