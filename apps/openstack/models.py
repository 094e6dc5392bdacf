from django.core.validators import MaxLengthValidator
from django.db import models
from django.db.models import Case, F, Q, Value, When
from django.urls import reverse

from apps.agents.models import Agent, Host
from apps.core import sight
from apps.core.names import CaselessName
from apps.core.sealed_fields import SealedTextField
from apps.core.validators import validate_certificates, validate_name, validate_one_line
from apps.openstack.cures import models as cure_models  # noqa: F401  (Django looks for models only here)
from trimtab_agent.shared import looks

CLOUDS_TOPIC = "openstack-clouds"


class Cloud(CaselessName):
    """One region of an OpenStack that the worker polls. Its float fields are readings of `clocks.uptime`."""

    class Interface(models.TextChoices):
        PUBLIC = "public"
        INTERNAL = "internal"

    name = models.CharField(max_length=253, unique=True, validators=[validate_name])
    auth_url = models.CharField("auth URL", max_length=500, help_text="Keystone's address, as in clouds.yaml.")
    application_credential_id = models.CharField(
        "application credential ID", max_length=255, validators=[validate_one_line]
    )
    sealed_application_credential_secret = SealedTextField(blank=True, editable=False)
    region = models.CharField(
        max_length=255, blank=True, validators=[validate_one_line], help_text="Needed if the catalog has several."
    )
    interface = models.CharField(
        max_length=16,
        choices=Interface,
        default=Interface.PUBLIC,
        help_text="Which of the catalog's endpoints this server can reach.",
    )
    ca_certificate = models.TextField(
        "CA certificate",
        blank=True,
        validators=[MaxLengthValidator(65536), validate_certificates],
        help_text="In PEM form, for https addresses that no public CA vouches for.",
    )

    edition = models.PositiveIntegerField(default=0, editable=False, help_text="Rises with each edit.")
    claim = models.UUIDField(null=True, editable=False, help_text="Of the only poll that may store what it read.")
    next_poll = models.FloatField(default=0, editable=False, help_text="During a poll: when its claim lapses.")
    progressed = models.FloatField(null=True, editable=False, help_text="During a poll: its start or last write.")
    has_moved = models.BooleanField(default=False, editable=False, help_text="Its new address may be another cloud's.")

    polled_at = models.DateTimeField(null=True, editable=False)
    judged = models.FloatField(null=True, editable=False, help_text="When the last poll that read all builds began.")
    coverage = models.CharField(max_length=16, default=looks.UNOBSERVED, editable=False)
    gap = models.TextField(blank=True, editable=False, help_text="What the last poll did not see, and why.")
    short_since = models.FloatField(null=True, editable=False, help_text="Since when polls have fallen short.")
    is_behind = models.BooleanField(default=True, editable=False, help_text="The latest builds have not been read.")
    progress = models.JSONField(default=dict, editable=False, help_text="Of the first read.")
    capacity = models.JSONField(default=dict, editable=False, help_text="In service, sidelined and failing.")

    class Meta:
        ordering = ["name"]
        verbose_name = "cloud"

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("openstack-cloud", args=[self.name])

    @property
    def scope(self) -> str:
        return f"openstack/{self.pk}"

    @property
    def current_coverage(self) -> str:
        return looks.UNOBSERVED if sight.why_blind() else self.coverage


class KnownEntry(models.Model):
    """A piece of what the reader knows of a cloud: a kept build, a host, the cursor. See `known_store`."""

    cloud = models.ForeignKey(Cloud, models.CASCADE, related_name="+", db_index=False)
    field = models.CharField(max_length=32)
    key = models.TextField(blank=True, help_text="As JSON, and empty for a field that is no dictionary.")
    value = models.BinaryField(help_text="JSON, but as bytes: Nova's texts can hold what PostgreSQL's cannot.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cloud", "field", "key"], name="one_known_entry_a_key")]
        verbose_name_plural = "known entries"

    def __str__(self) -> str:
        return f"{self.field} {self.key}"


class ComputeHostQuerySet(models.QuerySet["ComputeHost"]):
    def as_seen_now(self) -> models.QuerySet:
        """Adds `current_verdict` and `current_state`, in which good news from an earlier poll is `unknown`."""
        is_blind = bool(sight.why_blind())

        def unless(field: str, is_good: Q, is_outdated: Q) -> Case:
            doubted = When(is_good if is_blind else is_good & is_outdated, then=Value("unknown"))
            return Case(doubted, default=F(field), output_field=models.CharField())

        return self.select_related("cloud", "agent__host").annotate(
            current_verdict=unless("verdict", Q(failed_builds=0), Q(cloud__is_behind=True)),
            current_state=unless("state", Q(state=ComputeHost.State.UP), Q(cloud__coverage=looks.UNOBSERVED)),
        )


class ComputeHost(models.Model):
    """One of Nova's compute services, with the last verdict on it. People call it a hypervisor."""

    class State(models.TextChoices):
        UP = "up"
        DOWN = "down"
        UNKNOWN = "unknown"

    class Verdict(models.TextChoices):
        CLEAR = "clear"
        SIDELINED = "sidelined"
        DEGRADED = "degraded"
        BROKEN = "broken"
        UNTRIED = "untried"
        UNKNOWN = "unknown"

    cloud = models.ForeignKey(Cloud, models.CASCADE, related_name="hosts")
    name = models.TextField(help_text="Nova's name for it.")
    agent = models.OneToOneField(
        Agent,
        models.SET_NULL,
        null=True,
        related_name="+",
        help_text="None if no host can have its name, or another compute service has that host.",
    )
    state = models.CharField(max_length=16, choices=State, default=State.UNKNOWN)
    enabled = models.BooleanField(default=True)
    zone = models.TextField(blank=True)

    verdict = models.CharField(max_length=16, choices=Verdict, default=Verdict.UNKNOWN)
    probable = models.BooleanField(default=False, help_text="The evidence for the verdict is thin.")
    failed_builds = models.PositiveIntegerField(default=0, help_text="The estimate of Nova's hidden counter.")
    failures = models.JSONField(default=list, help_text="The latest of those builds, newest first.")
    failed = models.FloatField(null=True, help_text="The uptime at which a poll last saw a new one.")
    on_trial = models.BooleanField(default=False, help_text="It has failures, and a build is under way there.")
    last_success = models.DateTimeField(null=True)

    objects = ComputeHostQuerySet.as_manager()

    class Meta:
        ordering = ["-failed_builds", "name", "id"]
        constraints = [models.UniqueConstraint("cloud", "name", name="one_compute_host_a_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def host(self) -> Host | None:
        return self.agent.host if self.agent and not self.agent.revoked_at else None
