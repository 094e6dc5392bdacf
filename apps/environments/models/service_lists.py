from django.db import models

from apps.agents.models import Environment
from apps.environments.models.hosts import HostConfig
from trimtab_agent.shared.manifest.service_lists import Query

LISTS_TOPIC = "service-lists"  # one was made, changed or dropped, or an environment may read other services
READERS_TOPIC = "service-list-readers"  # a host has begun or ceased to read one


class ServiceList(models.Model):
    """What one call of services() gives in an environment: the catalog's answer, or else the last good one."""

    class State(models.TextChoices):
        FOLLOWING = "following"
        UNSEEN = "unseen"  # it has had no instance yet
        EMPTIED = "emptied"
        BLIND = "blind"

    environment = models.ForeignKey(Environment, models.CASCADE, related_name="service_lists")
    service = models.TextField()
    tag = models.TextField(blank=True)
    source = models.TextField(help_text="The environment whose hosts' instances count.")
    allow_empty = models.BooleanField(default=False)
    instances = models.JSONField(default=list, blank=True)
    state = models.CharField(max_length=16, choices=State)
    index = models.BigIntegerField(help_text="The change index at its last change.")
    readers = models.ManyToManyField(HostConfig, related_name="service_lists")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["environment", *Query._fields], name="one_list_a_query")]

    def __str__(self) -> str:
        return f"{self.source}/{self.service}" + (f" tagged {self.tag}" if self.tag else "")

    @property
    def query(self) -> Query:
        return Query(self.service, self.tag, self.source, self.allow_empty)

    def present_readers(self) -> models.QuerySet[HostConfig]:
        return self.readers.filter(host__environment=self.environment_id, host__retired_at=None)
