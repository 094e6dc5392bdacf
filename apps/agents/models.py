from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Case, Count, Exists, OuterRef, Q, Value, When
from django.db.models.functions import Lower
from django.urls import reverse
from django.utils import timezone

from apps.access.models import Issued
from apps.agents import versions
from apps.agents.liveness import Liveness
from apps.core import clocks, sight
from apps.core.actor import Actor, Role
from apps.core.snapshots import Tracked
from apps.core.validators import blaming, validate_host_pattern, validate_labels, validate_name, validate_one_line
from apps.findings.models import Finding
from apps.findings.observations import Place

DEFAULT_ENVIRONMENT = "default"
HOST_TOPIC = "host/"
AGENT_TOPIC = "agent/"


class EnvironmentQuerySet(models.QuerySet["Environment"]):
    def with_host_counts(self) -> "EnvironmentQuerySet":
        return self.annotate(host_count=Count("hosts", filter=Q(hosts__retired_at=None))).order_by("name")


class Environment(models.Model):
    name = models.CharField(max_length=253, unique=True, validators=[validate_name])
    description = models.CharField(max_length=256, blank=True, validators=[validate_one_line])

    objects = EnvironmentQuerySet.as_manager()
    tracked = Tracked(parts=("setup",))

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                Lower("name"),
                name="one_environment_a_name",
                violation_error_message="Another environment has this name, in another case.",
            )
        ]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def default(cls) -> "Environment":
        return cls.objects.get_or_create(name=DEFAULT_ENVIRONMENT)[0]


class HostStatus(models.TextChoices):
    HEALTHY = "healthy"
    DEGRADED = "degraded"
    SILENT = "silent"
    UNKNOWN = "unknown"  # nothing is known against it, but Trimtab is blind
    MAINTENANCE = "maintenance"


@dataclass(frozen=True)
class Maintenance:
    """Planned work on a host. `apps.maintenance` begins and ends it."""

    since: datetime
    until: datetime
    reason: str
    by: str

    def __str__(self) -> str:
        return f"In maintenance {self.term}, set by {self.by}" + (f": {self.reason}" if self.reason else ".")

    @property
    def term(self) -> str:
        return f"until {self.until.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


class HostQuerySet(models.QuerySet["Host"]):
    def in_service(self) -> "HostQuerySet":
        return self.filter(retired_at=None).select_related("environment")

    def in_maintenance(self) -> "HostQuerySet":
        return self.filter(maintenance_since__isnull=False)

    def known_as(self, name: str) -> "Host | None":
        """The host that has this name or alias, in any case."""
        alias = Alias.objects.alias(key=Lower("name")).filter(key=name.lower())
        named = self.in_service().alias(key=Lower("name")).order_by()
        return named.filter(key=name.lower()).first() or named.filter(pk__in=alias.values("host")).first()

    def with_status(self) -> models.QuerySet:
        """As of this call, so not for a class attribute."""
        agents = Agent.objects.filter(host=OuterRef("pk"), revoked_at=None)
        unobserved = ~Q(kind=Agent.Kind.TRIMTAB) & Q(liveness=Liveness.UNVERIFIED)
        reporting = agents.filter(Q(liveness=Liveness.ALIVE) | unobserved)
        troubled = Finding.objects.open().filter(host=OuterRef("name"))
        return self.annotate(
            status=Case(
                When(maintenance_since__isnull=False, then=Value(HostStatus.MAINTENANCE)),
                When(~Exists(reporting), then=Value(HostStatus.SILENT)),
                When(Exists(troubled) | Exists(agents.filter(unobserved)), then=Value(HostStatus.DEGRADED)),
                default=Value(HostStatus.UNKNOWN if sight.why_blind() else HostStatus.HEALTHY),
                output_field=models.CharField(),
            )
        )


class Host(models.Model):
    """A machine. A retired host's row stays, and its name is free for a new one."""

    name = models.CharField(max_length=253, validators=[validate_name], editable=False)
    environment = models.ForeignKey(Environment, models.PROTECT, related_name="hosts")
    pinned = models.BooleanField(default=False, help_text="Whether a person or a join token chose the environment.")
    labels = models.JSONField(default=dict, blank=True, validators=[validate_labels])
    address = models.CharField(max_length=64, blank=True, editable=False)
    joined_at = models.DateTimeField(default=timezone.now, editable=False)
    retired_at = models.DateTimeField(null=True, blank=True, editable=False)

    # Columns and no table, so that whatever has a host knows of its maintenance with no query.
    maintenance_since = models.DateTimeField(null=True, blank=True, editable=False, db_index=True)
    maintenance_until = models.DateTimeField(null=True, blank=True, editable=False)
    maintenance_reason = models.TextField(blank=True, editable=False)
    maintenance_by = models.TextField(blank=True, editable=False)

    objects = HostQuerySet.as_manager()
    tracked = Tracked(parts=("aliases",))

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(Lower("name"), condition=Q(retired_at=None), name="one_host_a_name")]
        indexes = [models.Index(fields=["name"])]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("host", args=[self.name])

    @property
    def topic(self) -> str:
        return f"{HOST_TOPIC}{self.pk}"

    @property
    def place(self) -> Place:
        return Place(self.name, self.environment.name, self.labels)

    @property
    def alias_names(self) -> list[str]:
        return [alias.name for alias in self.aliases.all()]

    @property
    def maintenance(self) -> Maintenance | None:
        """It stands until a write ends it, so that all its effects end together."""
        if self.maintenance_since is None or self.maintenance_until is None:
            return None
        return Maintenance(self.maintenance_since, self.maintenance_until, self.maintenance_reason, self.maintenance_by)

    def store_maintenance(self, new: Maintenance | None) -> None:
        self.maintenance_since, self.maintenance_until = (new.since, new.until) if new else (None, None)
        self.maintenance_reason, self.maintenance_by = (new.reason, new.by) if new else ("", "")
        self.save(update_fields=["maintenance_since", "maintenance_until", "maintenance_reason", "maintenance_by"])

    def own_agent(self) -> "Agent | None":
        return self.agents.own().first()

    def is_only_watched(self) -> bool:
        """Trimtab's own agent has never run on it."""
        return not self.agents.filter(kind=Agent.Kind.TRIMTAB).exists()


class Alias(models.Model):
    """Another name under which a host's agents know it."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="aliases")
    name = models.CharField(max_length=253, validators=[validate_name])

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(Lower("name"), name="one_alias_a_name")]
        verbose_name_plural = "aliases"

    def __str__(self) -> str:
        return self.name


def _in_a_day() -> datetime:
    return timezone.now() + timedelta(days=1)


class JoinToken(Issued):
    digest = models.CharField(max_length=64, unique=True, editable=False)
    description = models.CharField(max_length=256, blank=True, validators=[validate_one_line])
    environment = models.ForeignKey(
        Environment, models.PROTECT, null=True, blank=True, related_name="+", help_text="Pins hosts that join with it."
    )
    name = models.CharField(
        max_length=253,
        blank=True,
        validators=[validate_one_line],
        help_text="Only a host with this name may join. A pattern such as web-* works too.",
    )
    labels = models.JSONField(default=dict, blank=True, validators=[validate_labels])
    hypervisor = models.BooleanField(default=False, help_text="Whether its hosts may be hypervisors.")
    max_uses = models.PositiveIntegerField(default=1, validators=[MinValueValidator(1), MaxValueValidator(1_000_000)])
    uses = models.PositiveIntegerField(default=0, editable=False)
    expires_at = models.DateTimeField(default=_in_a_day)
    revoked_at = models.DateTimeField(null=True, blank=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    secret: str | None = None  # known only in the request that made the token

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"join token {self.pk}" + (f" ({self.description})" if self.description else "")

    def clean(self) -> None:
        with blaming("name"):
            validate_host_pattern(self.name)

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        if self.uses >= self.max_uses:
            return "used up"
        return "expired" if self.expires_at <= timezone.now() else "usable"

    @property
    def environment_name(self) -> str:
        return self.environment.name if self.environment else DEFAULT_ENVIRONMENT

    @property
    def needs_admin(self) -> bool:
        """A hypervisor is sent tenants' data, and rules put an unpinned host anywhere that its name and labels say."""
        return self.hypervisor or (self.environment is None and bool(self.name or self.labels))

    def excess(self, maker: Actor) -> dict[str, Any]:
        is_allowed = maker.has(Role.ADMIN) if self.needs_admin else maker.may_deploy(self.environment_name)
        return {} if is_allowed or self.state != "usable" else {"revoked_at": timezone.now()}


class AgentQuerySet(models.QuerySet["Agent"]):
    def own(self) -> "AgentQuerySet":
        """Trimtab's own agents, as against those that it watches. The revoked are left out."""
        return self.filter(kind=Agent.Kind.TRIMTAB, revoked_at=None)


class Agent(models.Model):
    class Kind(models.TextChoices):
        TRIMTAB = "trimtab"
        CONSUL = "consul"
        PUPPET = "puppet"
        OPENSTACK = "openstack", "OpenStack"

    id = models.UUIDField(primary_key=True)
    host = models.ForeignKey(Host, models.CASCADE, related_name="agents")
    kind = models.CharField(max_length=16, choices=Kind, default=Kind.TRIMTAB)
    name = models.CharField(max_length=253, blank=True, help_text="Of a watched agent: its node name or certname.")
    digest = models.CharField(max_length=64, editable=False)
    join_token = models.ForeignKey(JoinToken, models.PROTECT, null=True, related_name="agents")
    version = models.CharField(max_length=64, blank=True)
    abilities = models.JSONField(default=list, blank=True, help_text="What it can apply that release 1 could not.")
    enrolled_at = models.DateTimeField(default=timezone.now)
    revoked_at = models.DateTimeField(null=True, blank=True)
    revoked_why = models.TextField(blank=True)

    # The one process that speaks for this agent now. See `sessions`.
    session = models.CharField(max_length=64, blank=True, editable=False)
    session_at = models.DateTimeField(default=timezone.now)
    run = models.PositiveIntegerField(default=0)
    machine = models.CharField(max_length=64, blank=True)
    place = models.CharField(max_length=64, blank=True)
    ousted_place = models.CharField(max_length=64, blank=True, help_text="Where it ran before a copy took over.")

    last_seen = models.DateTimeField(default=timezone.now)
    last_in_step = models.DateTimeField(default=timezone.now, help_text="When its state was last known to match ours.")
    behind_since = models.DateTimeField(null=True, blank=True, help_text="Since when it has been known to differ.")
    liveness = models.CharField(max_length=16, choices=[(each.value, each.value) for each in Liveness], default="alive")
    silent_since = models.DateTimeField(
        null=True, blank=True, help_text="The same for agents that fell silent together."
    )

    # The times above are for people. Silence is judged by these readings of the listening clock.
    session_began = models.FloatField(default=clocks.listened, editable=False)
    heard = models.FloatField(default=clocks.listened, editable=False)
    heard_in_step = models.FloatField(default=clocks.listened, editable=False)
    silence_began = models.FloatField(default=0, editable=False)
    returned = models.FloatField(null=True, editable=False, help_text="When it last came back from being unverified.")

    objects = AgentQuerySet.as_manager()

    class Meta:
        ordering = ["host__name", "-enrolled_at"]
        constraints = [models.UniqueConstraint("host", "kind", condition=Q(revoked_at=None), name="one_agent_a_kind")]

    def __str__(self) -> str:
        return str(self.pk)

    @property
    def topic(self) -> str:
        return f"{AGENT_TOPIC}{self.pk}"

    @property
    def is_behind(self) -> bool:
        return self.kind == self.Kind.TRIMTAB and versions.is_behind(self.version)

    @property
    def said_goodbye(self) -> bool:
        return self.run > 0 and not self.session

    @property
    def state(self) -> str:
        return "revoked" if self.revoked_at else self.liveness


class Contender(models.Model):
    """A machine that asks to be a host which another holds. The row lasts while it keeps asking."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="contenders")
    agent_id = models.UUIDField()
    place = models.CharField(max_length=64, blank=True)
    machine = models.CharField(max_length=64, blank=True)
    address = models.CharField(max_length=64, blank=True)
    clash = models.CharField(max_length=16, blank=True, help_text="Empty while it may yet be the holder, restarted.")
    first_asked = models.DateTimeField(default=timezone.now)
    last_asked = models.DateTimeField(default=timezone.now)
    began_asking = models.FloatField(default=clocks.listened, editable=False)
    heard = models.FloatField(default=clocks.listened, editable=False)
    approved_by = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint("host", "agent_id", "place", name="one_contender_a_place")]

    def __str__(self) -> str:
        return f"{self.agent_id} for {self.host}"


class EndingCertificate(models.Model):
    """One that a web process serves or has agents pin, and that ends soon. The row lasts while some process says so."""

    fingerprint = models.CharField(max_length=64, primary_key=True)
    name = models.TextField()
    ends_at = models.DateTimeField()
    remedy = models.TextField()
    heard = models.FloatField(default=0)

    def __str__(self) -> str:
        return self.name
