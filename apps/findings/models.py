import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models.functions import Lower
from django.urls import reverse
from django.utils import timezone

from apps.core.actor import Actor
from apps.core.extensions import FindingDetails, app_hooks
from apps.core.pages.cells import Button
from apps.core.validators import blaming, validate_host_pattern, validate_labels, validate_one_line
from apps.findings.kinds import Kind, Severity, kind_choices
from trimtab_agent.shared.text import HOST_NAME

FINDINGS_TOPIC = "findings"


class FindingQuerySet(models.QuerySet["Finding"]):
    def open(self) -> "FindingQuerySet":
        return self.filter(state=Finding.State.OPEN)

    def vanished(self) -> "FindingQuerySet":
        """Those that ended with no cure, and by nobody's choice. That is as bad as staying open."""
        return self.filter(state=Finding.State.RESOLVED, ended_deliberately=False).exclude(resolution="")


class Finding(models.Model):
    """One thing that is wrong. When the same fault returns, this row opens again and keeps its history."""

    class State(models.TextChoices):
        OPEN = "open"
        RESOLVED = "resolved"

    source = models.CharField(max_length=64)
    kind = models.CharField(max_length=32, choices=kind_choices)
    host = models.CharField(max_length=253, blank=True)
    subject = models.TextField()
    scope = models.CharField(max_length=64, help_text="The report that keeps it open.")

    severity = models.CharField(max_length=16, choices=Severity)
    cause = models.TextField()
    remedy = models.TextField()
    commands = models.JSONField(default=list, blank=True, help_text="The parts of the remedy that are commands.")
    actions = models.JSONField(default=list, blank=True, help_text="Routes that carry out the remedy.")
    evidence = models.JSONField(default=dict, blank=True)
    group = models.CharField(max_length=64, help_text="Findings with one cause share it.")
    group_title = models.TextField(blank=True)
    environment = models.CharField(max_length=253, blank=True)
    labels = models.JSONField(default=dict, blank=True)
    service = models.TextField(blank=True, help_text="The name of the service that it is about, in lower case.")
    spans = models.JSONField(default=list, blank=True, help_text="With no host of its own: those that it concerns.")

    state = models.CharField(max_length=16, choices=State, default=State.OPEN)
    opened_at = models.DateTimeField()
    described_at = models.DateTimeField(auto_now=True, db_index=True, help_text="When a report last changed it.")
    resolved_at = models.DateTimeField(null=True, blank=True)
    resolution = models.TextField(blank=True, help_text="How it ended, if that was without a cure.")
    ended_deliberately = models.BooleanField(default=False, help_text="A person chose that end.")
    opened_uptime = models.FloatField(default=0, editable=False)
    resolved_uptime = models.FloatField(default=0, editable=False)
    occurrences = models.PositiveIntegerField(default=0)
    acknowledged_at = models.DateTimeField(null=True, blank=True)
    acknowledged_by = models.TextField(blank=True)
    muted_until = models.DateTimeField(null=True, blank=True)

    objects = FindingQuerySet.as_manager()

    class Meta:
        # Open before resolved, and critical before warning, both happen to be alphabetical.
        ordering = ["state", "severity", "-opened_at", "-id"]
        constraints = [models.UniqueConstraint(fields=["host", "kind", "subject", "source"], name="finding_identity")]
        indexes = [models.Index(fields=["state", "scope"]), models.Index(fields=["state", "host"])]

    def __str__(self) -> str:
        return f"{self.get_kind_display()}: {self.where}"

    def get_absolute_url(self) -> str:
        return reverse("finding", args=[self.pk])

    @property
    def runbook_url(self) -> str:
        return f"{reverse('manual', args=['runbook.md'])}#{self.kind.replace('.', '')}"

    @property
    def where(self) -> str:
        return f"{self.subject} on {self.host}" if self.host and self.host != self.subject else self.subject

    @property
    def is_open(self) -> bool:
        return self.state == self.State.OPEN

    @property
    def has_vanished(self) -> bool:
        return bool(self.resolution) and not self.ended_deliberately

    @property
    def cured(self) -> bool | None:
        return None if self.is_open else not self.resolution

    @property
    def ends_by_remedy(self) -> bool:
        """A halt ends as its remedy begins. That is not yet a cure, nor the lack of one: the next runs will tell."""
        return self.kind == Kind.ROLLOUT_HALTED

    @property
    def ending(self) -> str:
        """The words that go before a `resolution`."""
        return "ended" if self.ends_by_remedy else "ended without a cure"

    @property
    def is_muted(self) -> bool:
        return self.muted_until is not None and self.muted_until > timezone.now()

    @property
    def mute_mark(self) -> int:
        return int(self.muted_until.timestamp()) if self.muted_until else 0

    @property
    def buttons(self) -> list[Button]:
        return [Button(**action) for action in self.actions] if self.is_open else []

    @property
    def hosts(self) -> list[str]:
        return self.spans or [self.host]

    def details_for(self, actor: Actor) -> FindingDetails | None:
        return next(filter(None, (hooks.finding_details(self, actor) for hooks in app_hooks())), None)

    def tracked_values(self) -> dict[str, object]:
        """All else is what Trimtab observes."""
        return {"muted_until": self.muted_until}

    def is_in_maintenance(self, maintained: frozenset[str]) -> bool:
        return self.is_open and maintained.issuperset(self.hosts)

    def is_quiet(self, quiet: "Quiet") -> bool:
        """A quiet finding sends no alert. It is still open, and its host is still degraded."""
        return self.is_muted or all(quiet.covers(self, host) for host in self.hosts)


class FindingEvent(models.Model):
    class Kind(models.TextChoices):
        OPENED = "opened"
        CHANGED = "changed"
        RESOLVED = "resolved"
        ACKNOWLEDGED = "acknowledged"
        MUTED = "muted"
        UNMUTED = "unmuted"

    finding = models.ForeignKey(Finding, models.CASCADE, related_name="events")
    at = models.DateTimeField(default=timezone.now)
    uptime = models.FloatField(null=True, editable=False, help_text="On resolving: the reading of that clock.")
    kind = models.CharField(max_length=16, choices=Kind)
    actor = models.TextField(blank=True)
    text = models.TextField(blank=True)
    lasted = models.DurationField(null=True, blank=True, help_text="On resolving: how long it had been open.")

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["kind", "at"]), models.Index(fields=["uptime"])]

    def __str__(self) -> str:
        return self.finding.ending if self.kind == self.Kind.RESOLVED and self.text else self.kind


def hosts_in_maintenance() -> frozenset[str]:
    return frozenset(name for hooks in app_hooks() for name in hooks.hosts_in_maintenance())


class SilenceQuerySet(models.QuerySet["Silence"]):
    def in_force(self, now: datetime) -> "SilenceQuerySet":
        return self.filter(starts_at__lte=now, ends_at__gt=now)

    def naming(self, hosts: Collection[str]) -> "SilenceQuerySet":
        """Those that have not ended, and name one of these hosts outright."""
        names = [host.lower() for host in hosts]
        return self.alias(key=Lower("host")).filter(key__in=names, ends_at__gt=timezone.now())


class Silence(models.Model):
    """Holds back alerts about the findings that match all that it names."""

    host = models.CharField(
        max_length=253, blank=True, validators=[validate_one_line], help_text="A name, or a pattern such as web-*."
    )
    labels = models.JSONField(default=dict, blank=True, validators=[validate_labels])
    environment = models.CharField(max_length=253, blank=True, validators=[validate_one_line])
    kind = models.CharField(max_length=32, choices=kind_choices, blank=True)
    starts_at = models.DateTimeField(default=timezone.now)
    ends_at = models.DateTimeField(db_index=True)
    reason = models.CharField(max_length=256, blank=True, validators=[validate_one_line])
    created_by = models.TextField(blank=True, editable=False)

    objects = SilenceQuerySet.as_manager()

    class Meta:
        ordering = ["-ends_at", "-id"]

    def __str__(self) -> str:
        labels = [f"{key}={value}" for key, value in self.labels.items()] if isinstance(self.labels, dict) else []
        environment = self.environment and f"environment {self.environment}"
        return ", ".join(filter(None, [self.host, *labels, environment, self.kind]))

    def clean(self) -> None:
        if not (self.host or self.labels or self.environment):
            raise ValidationError("Name a host, a label or an environment.")
        with blaming("host"):
            validate_host_pattern(self.host)
        if self.environment and not re.fullmatch(HOST_NAME, self.environment):
            raise ValidationError({"environment": "This takes one environment's name, and no list or pattern."})
        if self.starts_at and self.ends_at and self.ends_at <= max(self.starts_at, timezone.now()):
            raise ValidationError({"ends_at": "The end must be in the future, and after the start."})

    @property
    def state(self) -> str:
        now = timezone.now()
        return "planned" if now < self.starts_at else "active" if now < self.ends_at else "ended"

    def covers(self, finding: Finding, host: str) -> bool:
        return self.kind in ("", finding.kind) and self.covers_place(host, finding.environment, finding.labels)

    def covers_place(self, host: str, environment: str, labels: Mapping[str, str]) -> bool:
        return (
            (not self.host or (bool(host) and fnmatchcase(host.lower(), self.host.lower())))
            and self.labels.items() <= labels.items()
            and self.environment in ("", environment)
        )


@dataclass(frozen=True)
class Quiet:
    """What holds alerts back at one moment, apart from each finding's own mute."""

    silences: Sequence[Silence] = ()
    maintained: frozenset[str] = frozenset()  # the names of the hosts in maintenance

    @classmethod
    def at(cls, now: datetime) -> "Quiet":
        return cls(list(Silence.objects.in_force(now)), hosts_in_maintenance())

    def covers(self, finding: Finding, host: str) -> bool:
        return host in self.maintained or any(each.covers(finding, host) for each in self.silences)
