"""The kinds of finding. Their names are part of the API."""

from django.db import models


class Severity(models.TextChoices):
    CRITICAL = "critical"
    WARNING = "warning"


class Kind(models.TextChoices):
    SERVICE_ZOMBIE = "service.zombie", "Zombie service"
    SERVICE_ORPHAN = "service.orphan", "Orphan service"
    SERVICE_STALE = "service.stale", "Stale service"
    SERVICE_UNAUTHORIZED = "service.unauthorized", "Unauthorized service"
    SERVICE_DOWN = "service.down", "Service down"
    CHECK_FAILING = "check.failing", "Failing check"
    AGENT_SILENT = "agent.silent", "Silent agent"
    AGENT_CONFLICT = "agent.conflict", "Agent conflict"

    @property
    def severity(self) -> Severity:
        return Severity.WARNING if self in (Kind.SERVICE_UNAUTHORIZED, Kind.CHECK_FAILING) else Severity.CRITICAL
