import uuid
from dataclasses import dataclass

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, validate_email
from django.db import models
from django.db.models.lookups import Exact
from django.utils import timezone

from apps.core import clocks
from apps.core.extensions import app_hooks
from apps.core.filters import TextAtKey
from apps.core.names import CaselessName
from apps.core.sealed_fields import SealedJSONField, SealedTextField
from apps.core.validators import validate_labels, validate_names, validate_one_line
from apps.findings.kinds import Kind, Severity
from apps.findings.models import Finding, FindingQuerySet
from trimtab_agent.shared.text import MAX_NAME, is_one_line, lookalike, quoted

ROUTES_TOPIC, DELIVERIES_TOPIC = "alert-routes", "alert-deliveries"
PARTING = "former receiver "  # how `only_for` begins in a parting delivery
VANISHED_IS_NEWS_FOR = 86400  # it cannot clear, so nothing else would end the tries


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


def validate_services(names: object) -> None:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValidationError("This must be a list of names.")
    for name in names:
        if not 0 < len(name) <= MAX_NAME or not is_one_line(name):
            raise ValidationError(f"{quoted(name)} is not a service's name.")
        if cause := lookalike(name) or ("*" in name and "it is a pattern; give each name"):
            raise ValidationError(f"{quoted(name)} would match no service: {cause}.")


class Channel(models.TextChoices):
    EMAIL = "email"
    WEBHOOK = "webhook"


class WebhookFormat(models.TextChoices):
    TRIMTAB = "trimtab", "Trimtab's signed JSON"
    SLACK = "slack", "Slack"
    PAGERDUTY = "pagerduty", "PagerDuty"
    ALERTMANAGER = "alertmanager", "Alertmanager"


@dataclass(frozen=True, repr=False)
class Receiver:
    """Where a webhook's posts go. All but the format is secret."""

    format: str
    url: str
    secret: str
    routing_key: str


class Route(CaselessName):
    """Who is told of which findings. An empty list of environments, kinds or services means all."""

    name = models.CharField(max_length=100, unique=True, validators=[validate_one_line])
    recipients = models.JSONField(default=list, blank=True, validators=[validate_recipients])
    webhook_format = models.CharField(max_length=16, choices=WebhookFormat, default=WebhookFormat.TRIMTAB)
    sealed_webhook_url = SealedTextField(blank=True, editable=False)
    sealed_webhook_secret = SealedTextField(blank=True, editable=False)
    sealed_routing_key = SealedTextField(blank=True, editable=False)
    webhook_is_lost = models.BooleanField(
        default=False, editable=False, help_text="It was stored under an earlier key."
    )
    environments = models.JSONField(default=list, blank=True, validators=[validate_names])
    kinds = models.JSONField(default=list, blank=True, validators=[validate_kinds])
    labels = models.JSONField(default=dict, blank=True, validators=[validate_labels])
    services = models.JSONField(default=list, blank=True, validators=[validate_services])
    severity = models.CharField(
        max_length=16, choices=Severity, default=Severity.WARNING, help_text="This severity and worse."
    )
    repeat_seconds = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(31 * 86400)],
        help_text="Repeat critical findings this often, until someone acknowledges them.",
    )
    ceiling = models.PositiveIntegerField(
        default=30,
        validators=[MinValueValidator(1), MaxValueValidator(100_000)],
        help_text="At most this many alerts in 10 minutes. Any more come as a digest, once a minute.",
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

    @property
    def has_routing_key(self) -> bool:
        return bool(self.sealed_routing_key)

    @property
    def receiver(self) -> Receiver:
        return Receiver(self.webhook_format, *self.webhook(), self.sealed_routing_key)

    def webhook(self) -> tuple[str, str]:
        """Its URL and its secret, unless they are lost."""
        return ("", "") if self.webhook_is_lost else (self.sealed_webhook_url, self.sealed_webhook_secret)

    def set_webhook(self, url: str, secret: str) -> None:
        self.sealed_webhook_url, self.sealed_webhook_secret, self.webhook_is_lost = url, url and secret, False

    def wanted(self) -> FindingQuerySet:
        findings = Finding.objects.order_by()
        if self.environments:  # a finding that spans environments has none of its own, and concerns every route
            findings = findings.filter(environment__in=["", *self.environments])
        if self.kinds:
            findings = findings.filter(kind__in=self.kinds)
        if self.services:
            findings = findings.filter(service__in=[name.lower() for name in self.services])
        if self.severity == Severity.CRITICAL:
            findings = findings.filter(severity=Severity.CRITICAL)
        if self.labels:
            has_them = models.Q(*(Exact(TextAtKey("labels", key), value) for key, value in self.labels.items()))
            findings = findings.filter(has_them | models.Q(pk__in=self._touching_its_hosts(findings)))
        return findings

    def _touching_its_hosts(self, findings: FindingQuerySet) -> list[int]:
        """One with no host of its own concerns those that it spans, or else all those of its environment."""
        is_news = models.Q(state=Finding.State.OPEN) | models.Q(
            resolved_uptime__gt=clocks.uptime() - VANISHED_IS_NEWS_FOR
        )
        if not (hostless := list(findings.filter(is_news, host="").values_list("pk", "spans", "environment"))):
            return []
        hosts = dict(host for hooks in app_hooks() for host in hooks.hosts_with_labels(self.labels))
        environments = set(hosts.values())
        return [
            pk
            for pk, spans, environment in hostless
            if (any(name in hosts for name in spans) if spans else environment in environments)
        ]


class Reason(models.TextChoices):
    OPENED = "opened"
    CLEARED = "cleared"
    ENDED = "ended"
    FLAPPING = "flapping"
    REMINDER = "reminder"
    TEST = "test"
    ACKNOWLEDGED = "acknowledged"
    RESENT = "resent"


class NoticeQuerySet(models.QuerySet["Notice"]):
    def unheard(self) -> "NoticeQuerySet":
        """Of findings whose alert was refused, and that have not been cured since."""
        has_vanished = models.Q(finding__ended_deliberately=False) & ~models.Q(finding__resolution="")
        refused = self.filter(refusals__gt=0).exclude(reason=Reason.FLAPPING)
        return refused.filter(models.Q(finding__state=Finding.State.OPEN) | has_vanished)


class Notice(models.Model):
    """A route's channel has been told that a finding is open or flapping, and not otherwise since. Or it is owed that.

    One with the reason "ended" is of a finding that vanished, and lasts until somebody has heard so.
    """

    route = models.ForeignKey(Route, models.CASCADE, related_name="notices")
    channel = models.CharField(max_length=16, choices=Channel, default=Channel.EMAIL)
    finding = models.ForeignKey(Finding, models.CASCADE, related_name="+")
    reason = models.CharField(max_length=16, choices=Reason)
    group = models.CharField(max_length=64, help_text="The finding's group when the route was told.")
    told_uptime = models.FloatField(default=0)
    message_id = models.UUIDField(null=True, db_index=True, help_text="That of the deliveries which tell it.")
    reminder_id = models.UUIDField(null=True, help_text="That of its last reminder.")
    owed_from = models.FloatField(null=True, db_index=True, help_text="If nobody has heard: when to tell, in uptime.")
    refusals = models.PositiveIntegerField(default=0, db_index=True, help_text="Since it last reached anybody.")

    objects = NoticeQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["route", "channel", "finding", "reason"], name="one_notice")]
        indexes = [models.Index(fields=["route", "channel", "group"], name="notices_of_a_group")]

    def __str__(self) -> str:
        return f"{self.reason} to {self.route}"


class Bounce(models.Model):
    """One of a route's addresses, which the mail server refused for good the last time that it was tried."""

    route = models.ForeignKey(Route, models.CASCADE, related_name="bounces")
    address = models.TextField()
    error = models.TextField()

    class Meta:
        ordering = ["address"]
        constraints = [models.UniqueConstraint(fields=["route", "address"], name="one_bounce")]

    def __str__(self) -> str:
        return self.address


class Delivery(models.Model):
    """One mail or post. It is written down first and marked sent last, so a crash can repeat it but not lose it."""

    class State(models.TextChoices):
        PENDING = "pending"
        SENT = "sent"
        FAILED = "failed"

    route = models.ForeignKey(Route, models.SET_NULL, null=True, related_name="deliveries")
    channel = models.CharField(max_length=16, choices=Channel, default=Channel.EMAIL)
    reason = models.CharField(max_length=16, choices=Reason)
    recipients = models.JSONField(default=list, help_text="As of the last try. Once it is sent: those who took it.")
    only_for = models.TextField(blank=True, help_text="A recipient who was put off, or a former receiver.")
    subject = models.TextField()
    text = models.TextField(help_text="Of a post: its JSON body.")
    html = models.TextField(blank=True)
    message_id = models.UUIDField(default=uuid.uuid4, db_index=True)
    follows = models.JSONField(default=list, help_text="If any: it is only for those who got one of these messages.")
    incident = models.CharField(max_length=64, blank=True, help_text="The key of the one that it is about.")
    sealed_receiver = SealedJSONField(default=dict, editable=False, help_text="Of a parting one, while it waits.")
    is_digest = models.BooleanField(default=False, help_text="It went beyond the route's ceiling.")
    state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    attempts = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    queued_uptime = models.FloatField(default=0, db_index=True)
    next_attempt = models.FloatField(default=0, help_text="In uptime.")
    sent_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["state", "channel", "route"]), models.Index(fields=["route", "channel", "id"])]
        verbose_name_plural = "deliveries"

    def __str__(self) -> str:
        return self.subject

    @property
    def is_parting(self) -> bool:
        """It resolves an incident at a receiver that its route has left, so nothing about the route bears on it."""
        return self.only_for.startswith(PARTING)

    @property
    def result(self) -> str:
        return "partial" if self.state == self.State.SENT and self.error else self.state


class Incident(models.Model):
    """What a route's receiver holds open until it is told otherwise. The row goes when its resolve is queued."""

    route = models.ForeignKey(Route, models.CASCADE, related_name="incidents")
    key = models.CharField(max_length=64, unique=True)
    title = models.TextField()
    labels = models.JSONField(help_text="Fixed at its opening, since Alertmanager knows it by them.")
    since = models.DateTimeField()
    last_post = models.ForeignKey(
        Delivery, models.SET_NULL, null=True, related_name="+", help_text="The last that told the receiver it is open."
    )
    hold = models.FloatField(default=0, help_text="Seconds for which it stays open after that, even with no findings.")
    held_until = models.FloatField(null=True, help_text="In uptime.")
    is_acknowledged = models.BooleanField(default=False)
    is_silenced = models.BooleanField(default=False, help_text="It was acknowledged there since all of it was quiet.")
    uncured = models.TextField(blank=True, help_text="How a part of it ended, if that was without a cure.")

    def __str__(self) -> str:
        return self.title


class Planner(models.Model):
    """One row: how far the job that plans alerts has come."""

    last_event = models.BigIntegerField(default=0, help_text="The last of the findings' events that it has followed.")

    def __str__(self) -> str:
        return "the planner of alerts"

    @classmethod
    def current(cls) -> "Planner":
        return cls.objects.first() or cls(pk=1)


class DeadmanPing(models.Model):
    """One row: how the calls to TRIMTAB_DEADMAN_URL are going."""

    due = models.FloatField(default=0, help_text="In uptime.")
    answered_at = models.DateTimeField(null=True, blank=True)
    error = models.TextField(blank=True)

    def __str__(self) -> str:
        return "the dead-man ping"
