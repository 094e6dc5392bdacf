import math
import uuid
from collections.abc import Iterable

from django.core.validators import RegexValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.access.models import Tenant
from apps.core.actor import Actor, Role
from apps.core.validators import validate_name, validate_one_line

GIB = 2**30
SSH_USER_HELP = "The account that gets an instance's SSH keys, such as debian."
validate_ssh_user = RegexValidator(
    r"\A[A-Za-z_][A-Za-z0-9._-]*\Z",
    "A user's name has letters, digits, dots, dashes and underscores, and starts with a letter.",
)


class ImageQuerySet(models.QuerySet["Image"]):
    def visible_to(self, actor: Actor) -> "ImageQuerySet":
        images = self.select_related("tenant")
        return images if actor.has(Role.VIEWER) else images.filter(Q(tenant=None) | Q(tenant__name=actor.tenant))

    def within_quota(self) -> "ImageQuerySet":
        """Those whose files count against their tenants' quotas."""
        return self.exclude(state=Image.State.REJECTED)

    def named_for(self, tenant: Tenant, name: str) -> "Image | None":
        named = self.filter(Q(tenant=tenant) | Q(tenant=None), name=name).select_related("tenant").order_by()
        return by_name_for(tenant.name, named).get(name)


class Image(models.Model):
    """A disk that instances start from. Its content never changes."""

    class Format(models.TextChoices):
        QCOW2 = "qcow2", "qcow2"
        RAW = "raw", "raw"

    class State(models.TextChoices):
        CHECKING = "checking"
        READY = "ready"
        QUARANTINED = "quarantined"
        MISSING = "missing"
        UNBOOTABLE = "unbootable"
        REJECTED = "rejected"

    ACCEPTED = (State.READY, State.QUARANTINED, State.MISSING)

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    name = models.CharField(max_length=128, validators=[validate_name])
    tenant = models.ForeignKey(
        Tenant, models.PROTECT, null=True, blank=True, related_name="images", help_text="Empty for a published image."
    )
    description = models.CharField(max_length=256, blank=True, validators=[validate_one_line])
    ssh_user = models.CharField(
        "SSH user", max_length=32, blank=True, validators=[validate_ssh_user], help_text=SSH_USER_HELP
    )
    format = models.CharField(max_length=8, choices=Format)
    size = models.BigIntegerField(editable=False, help_text="Of the file, in bytes.")
    virtual_size = models.BigIntegerField(default=0, editable=False, help_text="Of the disk, in bytes.")
    sha256 = models.CharField(max_length=64, editable=False, db_index=True)
    state = models.CharField(max_length=16, choices=State, default=State.CHECKING, editable=False)
    reason = models.TextField(blank=True, editable=False, help_text="Why it is not ready.")
    boot_checked = models.BooleanField(default=False, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    created_by = models.TextField(blank=True, editable=False)

    objects = ImageQuerySet.as_manager()

    class Meta:
        ordering = ["name", "created_at"]
        constraints = [
            models.UniqueConstraint("name", condition=Q(tenant=None), name="one_published_image_a_name"),
            models.UniqueConstraint("name", "tenant", name="one_private_image_a_name"),
        ]

    def __str__(self) -> str:
        return f"{self.tenant}/{self.name}" if self.tenant else self.name

    @property
    def is_published(self) -> bool:
        return self.tenant_id is None

    @property
    def owner(self) -> str | None:
        return self.tenant.name if self.tenant else None

    @property
    def least_disk_gb(self) -> int:
        return max(1, math.ceil(self.virtual_size / GIB))

    @property
    def evidence_key(self) -> str:
        """New content under an old name starts with a clean record."""
        return f"{self}@{self.sha256[:12]}"


def by_name_for(tenant: str, images: Iterable[Image]) -> dict[str, Image]:
    """The image that each name means to a tenant: its own before a published one, unless its own was rejected."""
    seen = [image for image in images if image.owner in (tenant, None)]
    seen.sort(key=lambda image: (image.state == Image.State.REJECTED, image.is_published))
    meant: dict[str, Image] = {}
    for image in seen:
        meant.setdefault(image.name, image)
    return meant
