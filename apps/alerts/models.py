import uuid
from collections.abc import Iterable

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, validate_email
from django.db import models
from django.utils import timezone

from apps.core import sealing
from apps.core.validators import validate_names, validate_one_line
from apps.findings.kinds import Kind, Severity
from apps.findings.models import Finding
from trimtab_agent.shared.text import quoted

_WEBHOOK_PURPOSE = "alert-webhook"


def validate_recipients(addresses: object) -> None:
    if not isinstance(addresses, list):
        raise ValidationError("This must be a list of addresses.")
    for address in map(str, addresses):
        try:
            validate_email(address)
        except ValidationError:
            raise ValidationError(f"{quoted(address)} is not an email address.") from None


def validate_kinds(kinds: object) -> None:
    if not isinstance(kinds, list) or not all(kind in Kind.values for kind in kinds):
        raise ValidationError(f"This must be a list out of: {', '.join(Kind.values)}.")


class Channel(models.TextChoices):
    EMAIL = "email"
    WEBHOOK = "webhook"

    @classmethod
    def usable(cls) -> list["Channel"]:
        return list(cls) if settings.EMAIL_HOST else [cls.WEBHOOK]


class Route(models.Model):
    """Who is told of which findings. An empty list of environments or kinds means all."""

    name = models.CharField(max_length=100, unique=True, validators=[validate_one_line])
    recipients = models.JSONField(default=list, blank=True, validators=[validate_recipients])
    sealed_webhook_url = models.TextField(blank=True, editable=False)
    sealed_webhook_secret = models.TextField(blank=True, editable=False)
    environments = models.JSONField(default=list, blank=True, validators=[validate_names])
    kinds = models.JSONField(default=list, blank=True, validators=[validate_kinds])
    severity = models.CharField(
        max_length=16, choices=Severity, default=Severity.WARNING, help_text="This severity and worse."
    )
    repeat_seconds = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(31 * 86400)],
        help_text="Repeat critical findings this often, until someone acknowledges them.",
    )
    enabled = models.BooleanField(default=True)
    from_settings = models.BooleanField(
        default=False, editable=False, help_text="TRIMTAB_ALERT_TO sets its recipients."
    )

    webhook_secret: str | None = None  # known only in the request that made it

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def has_webhook(self) -> bool:
        return bool(self.sealed_webhook_url)

    def webhook(self) -> tuple[str, str]:
        """Its URL and its secret."""
        url, secret = self.sealed_webhook_url, self.sealed_webhook_secret
        return sealing.unseal(url, _WEBHOOK_PURPOSE), sealing.unseal(secret, _WEBHOOK_PURPOSE)

    def set_webhook(self, url: str, secret: str) -> None:
        self.sealed_webhook_url = url and sealing.seal(url, _WEBHOOK_PURPOSE)
        self.sealed_webhook_secret = url and sealing.seal(secret, _WEBHOOK_PURPOSE)

    def channels(self, among: Iterable[Channel] = Channel) -> list[Channel]:
        has = {Channel.EMAIL: bool(self.recipients), Channel.WEBHOOK: self.has_webhook}
        return [channel for channel in among if has[channel]]

    def wanted(self) -> models.QuerySet[Finding]:
        findings = Finding.objects.order_by()
        if self.environments:  # a finding that spans environments has none of its own, and concerns every route
            findings = findings.filter(environment__in=["", *self.environments])
        if self.kinds:
            findings = findings.filter(kind__in=self.kinds)
        return findings.filter(severity=Severity.CRITICAL) if self.severity == Severity.CRITICAL else findings


class Reason(models.TextChoices):
    OPENED = "opened"
    CLEARED = "cleared"
    FLAPPING = "flapping"
    REMINDER = "reminder"
    TEST = "test"


class Notice(models.Model):
    """A route has been told that a finding is open, or flapping, and has not been told otherwise since."""

    route = models.ForeignKey(Route, models.CASCADE, related_name="notices")
    finding = models.ForeignKey(Finding, models.CASCADE, related_name="+")
    reason = models.CharField(max_length=16, choices=Reason)
    group = models.CharField(max_length=64, help_text="The finding's group when the route was told.")
    told_at = models.DateTimeField()
    message_id = models.UUIDField(null=True, help_text="That of the deliveries which tell it.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["route", "finding", "reason"], name="one_notice")]

    def __str__(self) -> str:
        return f"{self.reason} to {self.route}"


class Delivery(models.Model):
    """One mail or post. It is written down first and marked sent last, so a crash can repeat it but not lose it."""

    class State(models.TextChoices):
        PENDING = "pending"
        SENT = "sent"
        FAILED = "failed"

    route = models.ForeignKey(Route, models.SET_NULL, null=True, related_name="deliveries")
    channel = models.CharField(max_length=16, choices=Channel, default=Channel.EMAIL)
    reason = models.CharField(max_length=16, choices=Reason)
    recipients = models.JSONField(default=list, help_text="As of the last try.")
    only_for = models.TextField(blank=True, help_text="In a copy for a recipient whom the mail server put off.")
    subject = models.TextField()
    text = models.TextField(help_text="Of a post: its JSON body.")
    html = models.TextField(blank=True)
    message_id = models.UUIDField(default=uuid.uuid4)
    state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    attempts = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    next_attempt_at = models.DateTimeField(default=timezone.now)
    sent_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["state", "channel", "route"]), models.Index(fields=["route", "channel", "id"])]
        verbose_name_plural = "deliveries"

    def __str__(self) -> str:
        return self.subject


class DeadmanPing(models.Model):
    """One row: how the calls to TRIMTAB_DEADMAN_URL are going."""

    due_at = models.DateTimeField(default=timezone.now)
    answered_at = models.DateTimeField(null=True, blank=True)
    error = models.TextField(blank=True)

    def __str__(self) -> str:
        return "the dead-man ping"
