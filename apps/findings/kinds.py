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
    SERVICE_STRANDED = "service.stranded", "Stranded service"
    SERVICE_DOWN = "service.down", "Service down"
    CHECK_FAILING = "check.failing", "Failing check"
    AGENT_SILENT = "agent.silent", "Silent agent"
    AGENT_CONFLICT = "agent.conflict", "Agent conflict"
    AGENT_IMPAIRED = "agent.impaired", "Impaired agent"
    RUN_FAILED = "run.failed", "Failed run"
    RUN_WARNING = "run.warning", "Run with errors"
    RUN_DRIFT = "run.drift", "Repeated drift"
    RESOURCE_DRIFTED = "resource.drifted", "Drifted resource"
    DRIFT_UNWATCHED = "drift.unwatched", "Drift not watched"
    ENVIRONMENT_LOOP = "environment.loop", "Environment loop"
    ENVIRONMENT_MISMATCH = "environment.mismatch", "Environment mismatch"
    ROLLOUT_HALTED = "rollout.halted", "Halted rollout"
    TEMPLATE_FAILED = "template.failed", "Failed template"
    TEMPLATE_HELD = "template.held", "Held template"
    TEMPLATE_EMPTY = "template.empty", "Empty template list"
    HYPERVISOR_DEGRADED = "hypervisor.degraded", "Degraded hypervisor"
    HYPERVISOR_BROKEN = "hypervisor.broken", "Broken hypervisor"
    HYPERVISOR_OUTAGE = "hypervisor.outage", "Hypervisor outage"
    HYPERVISOR_SIDELINED = "hypervisor.sidelined", "Sidelined hypervisor"
    IMAGE_FAILING = "image.failing", "Failing image"
    IMAGE_QUARANTINED = "image.quarantined", "Quarantined image"
    INSTANCE_STRAY = "instance.stray", "Stray guest"
    INSTANCE_LOST = "instance.lost", "Lost instance"
    INSTANCE_UNBOOTABLE = "instance.unbootable", "Unbootable instance"
    INSTANCE_STUCK = "instance.stuck", "Stuck server"
    ALLOCATION_LEAKED = "allocation.leaked", "Leaked allocation"
    ALLOCATION_MISSING = "allocation.missing", "Missing allocation"
    TESTBOOT_LEFTOVER = "testboot.leftover", "Test server left behind"
    SOURCE_UNOBSERVED = "source.unobserved", "Not observed"
    CERTIFICATE_EXPIRING = "certificate.expiring", "Expiring certificate"

    @property
    def severity(self) -> Severity:
        return Severity.WARNING if self in _WARNINGS else Severity.CRITICAL


_WARNINGS = {
    Kind.SERVICE_UNAUTHORIZED,
    Kind.SERVICE_STRANDED,
    Kind.CHECK_FAILING,
    Kind.RUN_WARNING,
    Kind.RUN_DRIFT,
    Kind.RESOURCE_DRIFTED,
    Kind.DRIFT_UNWATCHED,
    Kind.ENVIRONMENT_LOOP,
    Kind.ENVIRONMENT_MISMATCH,
    Kind.ROLLOUT_HALTED,
    Kind.TEMPLATE_HELD,
    Kind.TEMPLATE_EMPTY,
    Kind.HYPERVISOR_DEGRADED,
    Kind.HYPERVISOR_SIDELINED,
    Kind.IMAGE_FAILING,
    Kind.IMAGE_QUARANTINED,
    Kind.INSTANCE_STRAY,
    Kind.INSTANCE_LOST,
    Kind.INSTANCE_UNBOOTABLE,
    Kind.INSTANCE_STUCK,
    Kind.ALLOCATION_LEAKED,
    Kind.ALLOCATION_MISSING,
    Kind.TESTBOOT_LEFTOVER,
    Kind.SOURCE_UNOBSERVED,
    Kind.CERTIFICATE_EXPIRING,
}


def kind_choices() -> list[tuple[str, str]]:
    """Given to fields as a function, so that a new kind needs no migration."""
    return [(kind.value, str(kind.label)) for kind in Kind]
