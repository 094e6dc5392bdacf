import re

from django.core.exceptions import ValidationError

from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.openstack import membership, reporting
from apps.openstack.models import CLOUDS_TOPIC, Cloud
from trimtab_agent.shared import looks
from trimtab_agent.shared.addresses import plain_url
from trimtab_agent.shared.credentials import bare_secret
from trimtab_agent.shared.text import is_one_line

SECRET = "application_credential_secret"
LONGEST_SECRET = 4096


@writing()
def save_cloud(cloud: Cloud, *, actor: Actor, application_credential_secret: str | None = None) -> None:
    """With None, the stored secret stays. A poll that is under way stores nothing, and a new one starts."""
    actor.require(Role.ADMIN)
    stored = Cloud.objects.filter(pk=cloud.pk).first()
    if stored and stored.name != cloud.name:
        raise ValidationError({"name": "A cloud cannot be renamed: its findings name it."})
    cloud.auth_url = _checked_url(cloud.auth_url)
    cloud.application_credential_id = bare_secret(cloud.application_credential_id)
    if application_credential_secret is not None:
        cloud.sealed_application_credential_secret = checked_secret(bare_secret(application_credential_secret))
    elif stored is None:
        raise ValidationError({SECRET: "This field is required."})
    elif (cloud.auth_url, cloud.ca_certificate.split()) != (stored.auth_url, stored.ca_certificate.split()):
        raise ValidationError({SECRET: "This change could send the stored secret somewhere new. Enter it again."})
    if stored and (cloud.auth_url, cloud.region) != (stored.auth_url, stored.region):
        cloud.has_moved, cloud.is_behind, cloud.coverage = True, True, looks.UNOBSERVED
        cloud.gap = "Its new address has not been read yet."
    cloud.edition, cloud.claim, cloud.next_poll, cloud.progressed = cloud.edition + 1, None, 0, None
    audit.save(cloud, actor)
    touch(CLOUDS_TOPIC)


@writing()
def delete_cloud(cloud: Cloud, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    reporting.end_all(cloud, f"{actor.name} removed the cloud {cloud}.")
    membership.forget(cloud.hosts.all(), f"{actor.name} removed its cloud")
    audit.delete(cloud, actor)
    touch(CLOUDS_TOPIC)


def _checked_url(text: str) -> str:
    if not (url := plain_url(bare_secret(text))):
        problem = "This is an address like https://keystone.example.org:5000/v3, with no user, password or query."
        raise ValidationError({"auth_url": problem})
    if re.search(r"/v2(\.0)?$", url):
        raise ValidationError({"auth_url": "Application credentials need version 3. End the address with /v3."})
    return url


def checked_secret(secret: str) -> str:
    if not 0 < len(secret) <= LONGEST_SECRET or not is_one_line(secret):
        raise ValidationError({SECRET: f"A secret is one line of up to {LONGEST_SECRET:,} characters."})
    return secret
