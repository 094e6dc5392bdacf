import uuid
from typing import NamedTuple

from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.core.questions import digest
from apps.core.sealed_fields import SealedJSONField, SealedTextField
from apps.core.validators import validate_one_line

TEST_BOOTS_TOPIC = "openstack-test-boots"
SERVER_PREFIX = "trimtab-test-"
OVERDUE_AFTER = 120  # seconds of trouble, or of waiting for a delete


class Access(NamedTuple):
    """All that it takes to reach a cloud's Nova."""

    auth_url: str
    credential_id: str
    secret: str
    ca_certificate: str
    region: str
    interface: str


class BootCredential(models.Model):
    """An admin's leave to boot test servers in a cloud, and what to boot."""

    cloud = models.OneToOneField("openstack.Cloud", models.CASCADE, related_name="boot_credential")
    application_credential_id = models.CharField(
        "application credential ID", max_length=255, validators=[validate_one_line]
    )
    sealed_application_credential_secret = SealedTextField(blank=True, editable=False)
    image = models.UUIDField("image ID", help_text="A tiny image that boots on every host, such as CirrOS.")
    flavor = models.CharField(
        "flavor ID", max_length=255, validators=[validate_one_line], help_text="Its ID, not its name."
    )
    entered_for = models.CharField(max_length=16, editable=False, help_text="The `destination` when it was entered.")
    image_in_doubt = models.BooleanField(default=False, editable=False, help_text="It has failed on two hosts.")

    class Meta:
        ordering = ["cloud__name"]

    def __str__(self) -> str:
        return f"for {self.cloud}"

    @property
    def destination(self) -> str:
        """Stands for where the secret would go now."""
        return digest((self.cloud.auth_url, self.cloud.ca_certificate.split()))

    @property
    def is_usable(self) -> bool:
        return self.entered_for == self.destination

    @property
    def access(self) -> Access:
        cloud, secret = self.cloud, self.sealed_application_credential_secret
        return Access(
            cloud.auth_url, self.application_credential_id, secret, cloud.ca_certificate, cloud.region, cloud.interface
        )


class TestBootQuerySet(models.QuerySet["TestBoot"]):
    def unfinished(self) -> "TestBootQuerySet":
        return self.filter(ended_at=None)

    def convicting(self) -> "TestBootQuerySet":
        """Those that failed, with a request that then booted on another host."""
        return self.filter(control__outcome=TestBoot.Outcome.BOOTED)


class TestBoot(models.Model):
    """One server, pinned to a host, from the press to the proof that it is gone. Floats are `clocks.uptime`.

    It has its own copy of all that it needs, so that it can clean up after its cloud or credential is removed.
    """

    class State(models.TextChoices):
        REQUESTED = "requested"
        SENT = "sent"  # stored before Nova is asked, and so a server may exist whose ID is not known
        BUILDING = "building"
        DELETING = "deleting"
        DONE = "done"
        ABANDONED = "abandoned"

    class Outcome(models.TextChoices):
        BOOTED = "booted"
        FAILED = "failed"
        HUNG = "hung"
        NOT_TRIED = "not_tried"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    cloud = models.ForeignKey("openstack.Cloud", models.SET_NULL, null=True, related_name="test_boots")
    cloud_name = models.CharField(max_length=253)
    host = models.TextField(help_text="Nova's name for it.")
    credential = models.ForeignKey(BootCredential, models.SET_NULL, null=True, related_name="+")
    sealed_access = SealedJSONField(default=list, editable=False, help_text="Erased when it ends.")
    image = models.UUIDField()
    flavor = models.CharField(max_length=255)
    control_of = models.OneToOneField(
        "self", models.CASCADE, null=True, related_name="control", help_text="The failed one whose request it repeats."
    )
    requested_by = models.TextField()
    requested_at = models.DateTimeField(default=timezone.now)

    state = models.CharField(max_length=16, choices=State, default=State.REQUESTED)
    since = models.FloatField(default=0, help_text="When it entered that state.")
    next_step = models.FloatField(default=0, help_text="During a step: when another worker may take over.")
    project_id = models.TextField(blank=True)
    user_id = models.TextField(blank=True)
    server_id = models.TextField(blank=True)
    outcome = models.CharField(max_length=16, choices=Outcome, blank=True)
    detail = models.TextField(blank=True, help_text="Why it did not boot.")
    problem = models.TextField(blank=True, help_text="Why the last step failed.")
    troubled = models.FloatField(null=True, help_text="Since when steps have failed, or the delete has been awaited.")
    ended_at = models.DateTimeField(null=True, db_index=True)

    objects = TestBootQuerySet.as_manager()

    class Meta:
        ordering = ["-requested_at", "id"]
        constraints = [
            models.UniqueConstraint(fields=["cloud", "host"], condition=Q(ended_at=None), name="one_test_boot_a_host")
        ]

    def __str__(self) -> str:
        return self.server_name

    @property
    def server_name(self) -> str:
        return f"{SERVER_PREFIX}{self.pk}"

    def is_overdue(self, now: float) -> bool:
        return self.ended_at is None and self.troubled is not None and now - self.troubled >= OVERDUE_AFTER
