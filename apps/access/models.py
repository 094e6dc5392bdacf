import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.validators import UnicodeUsernameValidator
from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone

from apps.access import grants
from apps.access.grants import (
    validate_datacenters,
    validate_node_identities,
    validate_service_identities,
    validate_templated_policies,
)
from apps.core import clocks
from apps.core.actor import NOBODY, Actor, Role
from apps.core.changes import touch
from apps.core.names import CaselessName
from apps.core.sealed_fields import SealedTextField
from apps.core.snapshots import Tracked
from apps.core.validators import validate_name, validate_names, validate_one_line
from trimtab_agent.shared.acl import LONGEST_DESCRIPTION, Rights, Rule, parse_policy
from trimtab_agent.shared.text import MAX_NAME, one_line, quoted
from trimtab_agent.shared.tree import BadInput

# Consul's own IDs for its built-in objects.
MANAGEMENT_POLICY_ID = uuid.UUID(int=1)
READ_ONLY_POLICY_ID = uuid.UUID(int=2)
BUILT_IN_POLICY_IDS = (MANAGEMENT_POLICY_ID, READ_ONLY_POLICY_ID)
ANONYMOUS_TOKEN_ID = uuid.UUID(int=2)
TOKEN_TOPIC = "token/"
ACL_TOPIC = "acl"  # moves the index even for a policy that no token carries
DEFAULT_TENANT = "default"
IDENTITY_LISTS = ("service_identities", "node_identities", "templated_policies")  # of a token or an ACL role
LONGEST_PASSWORD = 1024
ONE_JOB = "A token for Puppet or for Nova's weigher has no other right. Make a second token for those."
Link = TypeVar("Link", bound=models.Model)


class PuppetJob(models.TextChoices):
    """All that a token on a Puppet server may do. Puppet logs its report URL, token and all, so the two are apart."""

    REPORTS = "reports", "Post reports"
    ENC = "enc", "Ask the node classifier"


def weighing(cloud: str) -> str:
    """The purpose of the token that this cloud's weigher holds."""
    return f"weigh {cloud}"


def _quota(label: str) -> "models.PositiveIntegerField[int | None, int | None]":
    return models.PositiveIntegerField(label, null=True, blank=True, help_text="Empty for no limit.")


class TenantQuerySet(models.QuerySet["Tenant"]):
    def visible_to(self, actor: Actor) -> "TenantQuerySet":
        return self.all() if actor.has(Role.VIEWER) else self.filter(name=actor.tenant)


class Tenant(CaselessName):
    """Owns instances and private images, within its quotas."""

    name = models.CharField(max_length=63, unique=True, validators=[validate_name])
    description = models.CharField(max_length=256, blank=True, validators=[validate_one_line])
    max_instances = _quota("instances")
    max_vcpus = _quota("vCPUs")
    max_memory_mb = _quota("memory (MiB)")
    max_disk_gb = _quota("disk (GiB)")
    max_image_gb = _quota("private images (GiB)")
    networks = models.JSONField(
        default=list, blank=True, validators=[validate_names], help_text="libvirt networks that its members may use."
    )
    bridges = models.JSONField(
        default=list, blank=True, validators=[validate_names], help_text="Bridges that its members may use."
    )

    objects = TenantQuerySet.as_manager()

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def default(cls) -> "Tenant":
        """Owns what operators launch for nobody in particular."""
        return cls.objects.get_or_create(name=DEFAULT_TENANT)[0]


def _membership(related_name: str) -> models.ForeignKey:
    return models.ForeignKey(
        Tenant, models.PROTECT, null=True, blank=True, related_name=related_name, help_text="With the tenant role."
    )


def _require_role_to_fit(role: str, tenant: Tenant | None) -> None:
    if role == Role.TENANT and tenant is None:
        raise ValidationError({"tenant": "The tenant role needs a tenant."})
    if role != Role.TENANT and tenant is not None:
        raise ValidationError({"role": "Only the tenant role is held to a tenant. Choose it, or leave the tenant out."})


class User(CaselessName, AbstractBaseUser):
    class Source(models.TextChoices):
        LOCAL = "local", "A password"
        PROXY = "proxy", "The login proxy"

    username = models.CharField(max_length=150, unique=True, validators=[UnicodeUsernameValidator()])
    email = models.EmailField(blank=True)
    role = models.CharField(max_length=16, choices=Role, default=Role.VIEWER)
    tenant = _membership("users")
    source = models.CharField("logs in by", max_length=16, choices=Source, default=Source.LOCAL)
    is_active = models.BooleanField("may log in", default=True)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    times_locked = models.PositiveIntegerField(default=0, editable=False)

    objects = BaseUserManager()
    tracked = Tracked(secret=("password",), ignored=("last_login",))
    USERNAME_FIELD = name_field = "username"
    EMAIL_FIELD = "email"

    class Meta:
        ordering = ["username"]

    def clean(self) -> None:
        super().clean()
        _require_role_to_fit(self.role, self.tenant)

    @property
    def actor(self) -> Actor:
        return Actor("user", self.username, self.role, tenant=str(self.tenant or ""), key=str(self.pk))

    @property
    def authority(self) -> Actor:
        """The most that this user's credentials may hold."""
        return self.actor if self.is_active else NOBODY

    @property
    def lock_mark(self) -> str:
        """Sessions, known browsers and password links are bound to it, so none outlasts a lock."""
        return "" if self.times_locked == 0 else f":{self.times_locked}"

    def get_session_auth_hash(self) -> str:
        return super().get_session_auth_hash() + self.lock_mark

    def get_session_auth_fallback_hash(self) -> Iterator[str]:
        return (each + self.lock_mark for each in super().get_session_auth_fallback_hash())

    @property
    def is_staff(self) -> bool:
        """Django's admin site asks this."""
        return self.role == Role.ADMIN


class LoginAttempt(models.Model):
    """A guess at a password that is not known to be right, or a request for a link. Kept while it counts."""

    class Purpose(models.TextChoices):
        PASSWORD = "password"
        RESET = "reset"

    uptime = models.FloatField(default=clocks.uptime, editable=False, db_index=True)
    purpose = models.CharField(max_length=16, choices=Purpose)
    network = models.CharField(max_length=64, blank=True, db_index=True)
    account = models.CharField(max_length=64, db_index=True, help_text="A keyed digest of what was typed.")
    browser = models.CharField(max_length=32, blank=True)

    def __str__(self) -> str:
        return f"{self.purpose} attempt from {self.network}"


def validate_rules(text: str) -> None:
    try:
        parse_policy(text)
    except BadInput as error:
        raise ValidationError(str(error)) from None


class AclObject(models.Model):
    """What Consul's ACL calls read and write."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    description = models.CharField(max_length=LONGEST_DESCRIPTION, blank=True)
    create_index = models.BigIntegerField(default=1, editable=False)
    modify_index = models.BigIntegerField(default=1, editable=False)

    class Meta:
        abstract = True

    @property
    def summary(self) -> str:
        """The description as one short line, for lists and messages."""
        line = one_line(" ".join(self.description.expandtabs(1).splitlines())).strip()
        return line if len(line) <= MAX_NAME else line[: MAX_NAME - 1] + "…"


class Policy(CaselessName, AclObject):
    name = models.CharField(
        max_length=128,
        unique=True,
        validators=[
            RegexValidator(
                r"\A(?!builtin/)[A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)?\Z",
                "A name holds letters, digits, dashes, underscores and up to one slash, but not after “builtin”.",
            )
        ],
    )
    rules = models.TextField(blank=True, validators=[validate_rules], help_text="In HCL or JSON.")
    datacenters = models.JSONField(
        default=list,
        blank=True,
        validators=[validate_datacenters],
        help_text="It counts only in these. Empty for everywhere.",
    )

    class Meta:
        ordering = ["name"]
        verbose_name_plural = "policies"

    def __str__(self) -> str:
        return self.name

    @property
    def is_built_in(self) -> bool:
        return self.pk in BUILT_IN_POLICY_IDS

    @property
    def idle(self) -> list[str]:
        """What it says to no effect, and why."""
        return grants.idle_parts(self.rules, self.datacenters)

    def granted(self) -> tuple[Rule, ...]:
        return grants.of_policy(self.rules, self.datacenters)


class Grantee(AclObject):
    """A token or an ACL role. `apps.access.grants` says how the three lists are written."""

    service_identities = models.JSONField(
        default=list,
        blank=True,
        validators=[validate_service_identities],
        help_text="Services that it may register. With any, it may also read every service and host.",
    )
    node_identities = models.JSONField(
        default=list,
        blank=True,
        validators=[validate_node_identities],
        help_text="Hosts that it may write, each as NAME:DATACENTER. With any, it may also read every service.",
    )
    templated_policies = models.JSONField(
        default=list,
        blank=True,
        validators=[validate_templated_policies],
        help_text="Consul's ready-made policies, such as builtin/dns or builtin/service=web.",
    )
    # The IDs of its policies and ACL roles as they were given, since Ansible takes another order for a change.
    link_order = models.JSONField(default=list, blank=True, editable=False)

    class Meta:
        abstract = True

    def own_rules(self) -> list[Rule]:
        return grants.of_identities(self.service_identities, self.node_identities, self.templated_policies)

    def in_order(self, links: Iterable[Link]) -> list[Link]:
        place = {key: position for position, key in enumerate(self.link_order)}
        return sorted(links, key=lambda link: place.get(str(link.pk), len(place)))


class AclRole(CaselessName, Grantee):
    """Consul's role: rights in its API that many tokens share. It has nothing to do with `Role`."""

    name = models.CharField(
        max_length=256,
        unique=True,
        validators=[RegexValidator(r"\A[A-Za-z0-9_-]+\Z", "A name holds letters, digits, dashes and underscores.")],
    )
    policies = models.ManyToManyField(Policy, blank=True, related_name="acl_roles")

    class Meta:
        ordering = ["name"]
        verbose_name = "ACL role"

    def __str__(self) -> str:
        return self.name

    def granted(self) -> list[Rule]:
        return [*self.own_rules(), *(rule for policy in self.policies.all() for rule in policy.granted())]


class Issued(models.Model):
    """A credential that someone made. `apps.access.ownership` keeps it within their rights."""

    created_by = models.TextField(blank=True, editable=False)
    owner = models.ForeignKey(User, models.SET_NULL, null=True, editable=False, related_name="+")
    parent = models.ForeignKey("access.Token", models.SET_NULL, null=True, editable=False, related_name="+")
    lapse = models.TextField(blank=True, editable=False, help_text="Why it lost rights along with its maker.")

    class Meta:
        abstract = True

    @property
    def owner_name(self) -> str | None:
        return self.owner.username if self.owner else None

    def excess(self, maker: Actor) -> dict[str, Any]:
        """New values for the fields that give more than `maker` could."""
        raise NotImplementedError

    def amend(self, **values: Any) -> None:
        for name, value in values.items():
            setattr(self, name, value)
        self.save(update_fields=values)


class TokenQuerySet(models.QuerySet["Token"]):
    def kept(self) -> "TokenQuerySet":
        return self.filter(deleted_at=None).select_related("tenant", "owner").prefetch_related("policies", "acl_roles")

    def carrying(self, *policies: Policy) -> "TokenQuerySet":
        """Directly, or through an ACL role."""
        directly = Token.policies.through.objects.filter(policy__in=policies)
        by_role = Token.acl_roles.through.objects.filter(aclrole__policies__in=policies)
        return self.filter(models.Q(pk__in=directly.values("token")) | models.Q(pk__in=by_role.values("token")))


class Token(Issued, Grantee):
    """A deleted token's row stays, so that a finding can say whose it was and what became of it."""

    digest = models.CharField(max_length=64, unique=True, editable=False)
    role = models.CharField(max_length=16, choices=Role, blank=True, help_text="Its rights in the REST API.")
    tenant = _membership("tokens")
    deploys = models.JSONField(
        default=list, blank=True, validators=[validate_names], help_text="Environments that it may deploy to."
    )
    plans = models.JSONField(
        default=list, blank=True, validators=[validate_names], help_text="Environments that it may plan for."
    )
    puppet = models.CharField(
        max_length=16,
        choices=PuppetJob,
        blank=True,
        help_text="Its one job on a Puppet server. It gets no other right.",
    )
    weighs = models.CharField(
        max_length=253,
        blank=True,
        validators=[validate_name],
        help_text="The OpenStack cloud whose verdicts it may read, for Nova's weigher. It gets no other right.",
    )
    policies = models.ManyToManyField(
        Policy, blank=True, related_name="tokens", help_text="Its rights in Consul's API."
    )
    acl_roles = models.ManyToManyField(
        AclRole, blank=True, related_name="tokens", verbose_name="ACL roles", help_text="More rights in Consul's API."
    )
    is_local = models.BooleanField(default=False, editable=False)  # Consul's `Local`, which is only given back
    expires_at = models.DateTimeField(null=True, blank=True, db_index=True)
    last_used_at = models.DateTimeField(null=True, blank=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    deleted_at = models.DateTimeField(null=True, blank=True, editable=False)
    deleted_by = models.TextField(blank=True, editable=False)

    objects = TokenQuerySet.as_manager()
    secret: str | None = None  # known only in the request that made the token

    class Meta:
        ordering = ["-created_at", "id"]

    def __str__(self) -> str:
        return f"{quoted(self.summary)} ({self.short_id})" if self.summary else self.short_id

    def clean(self) -> None:
        if self.tenant and not self.role:
            self.role = Role.TENANT
        _require_role_to_fit(self.role, self.tenant)
        if self.tenant and self.deploys:
            raise ValidationError({"deploys": "A tenant's token sees nothing of the fleet, so it cannot deploy."})
        if self.tenant and self.plans:
            raise ValidationError({"plans": "A tenant's token sees nothing of the fleet, so it cannot plan."})
        identities = self.service_identities or self.node_identities or self.templated_policies
        if self.role or self.deploys or self.plans or identities or (self.puppet and self.weighs):
            self.require_no_job()

    def require_no_job(self) -> None:
        if self.purpose:
            raise ValidationError({"puppet" if self.puppet else "weighs": ONE_JOB})

    @property
    def purpose(self) -> str:
        return weighing(self.weighs) if self.weighs else self.puppet

    @property
    def short_id(self) -> str:
        return "anonymous" if self.is_anonymous else self.pk.hex[:8]

    @property
    def is_anonymous(self) -> bool:
        return self.pk == ANONYMOUS_TOKEN_ID

    @property
    def is_privileged(self) -> bool:
        """Whether it reaches beyond Consul's API."""
        return bool(self.role or self.deploys or self.plans or self.tenant_id or self.purpose)

    @property
    def state(self) -> str:
        if self.deleted_at:
            return "deleted"
        return "expired" if self.expires_at and self.expires_at <= timezone.now() else "active"

    @property
    def topic(self) -> str:
        return TOKEN_TOPIC + self.digest

    @property
    def actor(self) -> Actor:
        return Actor(
            "token",
            f"token {self}",
            self.role,
            deploys=frozenset(self.deploys),
            plans=frozenset(self.plans),
            tenant=str(self.tenant or ""),
            purpose=self.purpose,
            key=str(self.pk),
        )

    @property
    def authority(self) -> Actor:
        """The most that the credentials which it made may hold."""
        return NOBODY if self.deleted_at else replace(self.actor, manages_acl=Rights(self.rules()).may_write("acl"))

    def excess(self, maker: Actor) -> dict[str, Any]:
        """Its rights over services stay, so that discovery does not end with a person's account."""
        if self.deleted_at or maker.has(Role.ADMIN):
            return {}
        kept: dict[str, Any] = {}
        if self.tenant:
            if not (maker.has(Role.OPERATOR) or maker.tenant == self.tenant.name):
                kept |= {"role": "", "tenant": None}
        elif not maker.has(self.role):
            kept["role"] = maker.role if maker.has(Role.VIEWER) else ""
        if not maker.deploys.issuperset(self.deploys):
            kept["deploys"] = [name for name in self.deploys if name in maker.deploys]
        if not all(map(maker.may_plan, self.plans)):
            kept["plans"] = list(filter(maker.may_plan, self.plans))
        if self.purpose not in ("", maker.purpose):
            kept["puppet" if self.puppet else "weighs"] = ""
        if not maker.manages_acl and any(rule.resource == "acl" for rule in self.rules()):
            kept["lapse"] = "Its maker cannot manage tokens."
        return kept

    def amend(self, **values: Any) -> None:
        super().amend(**values, modify_index=touch(ACL_TOPIC, self.topic))

    def rules(self) -> tuple[Rule, ...]:
        links: list[Policy | AclRole] = [*self.policies.all(), *self.acl_roles.all()]
        return self.rules_with(rule for link in links for rule in link.granted())

    def rules_with(self, linked: Iterable[Rule]) -> tuple[Rule, ...]:
        """Given what its policies and ACL roles grant."""
        rules = (*linked, *self.own_rules())
        if self.lapse:  # with the acl right, it could make itself a successor
            return tuple(rule for rule in rules if rule.resource != "acl")
        return rules


class KeptSecret(models.Model):
    """The secret of a token that reaches no further than Consul's API, for Consul's ACL calls to give back.

    It has a table of its own, so that nothing which reads, shows or audits a token has it in hand.
    """

    token = models.OneToOneField(Token, models.CASCADE, primary_key=True, related_name="kept_secret")
    value = SealedTextField(editable=False)

    def __str__(self) -> str:
        return f"the secret of {self.token_id}"
