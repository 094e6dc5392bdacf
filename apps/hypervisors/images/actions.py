import contextlib
import errno
import logging
from collections.abc import Iterator

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import QuerySet, Sum

from apps.access.models import Tenant
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.core.errors import Conflict, Forbidden, Refusal
from apps.hypervisors.images import states, store
from apps.hypervisors.images.sizes import in_units
from apps.hypervisors.models import Image, Instance
from apps.hypervisors.models.images import GIB
from trimtab_agent.shared.text import quoted

log = logging.getLogger(__name__)


class TooLarge(Refusal):
    status = 413


class CannotStore(Refusal):
    status = 507


def add_image(image: Image, content: bytes, *, actor: Actor) -> None:
    """For content that is at hand, as against an upload. It leaves the image `checking`."""
    admit(image, len(content), actor=actor)
    with storing(image):
        register(image, store.write(image, [content]), actor=actor)


@contextlib.contextmanager
def storing(image: Image) -> Iterator[None]:
    """Around `store.write` and `register`."""
    try:
        with store.adding(image):
            yield
    except OSError as error:
        log.error("Cannot store an image in %s: %s", store.folder(), error)
        cause = "its disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror
        raise CannotStore(f"The server cannot store the image: {cause}. Nothing was kept.") from None


def may_upload(actor: Actor) -> bool:
    return actor.role == Role.TENANT or actor.has(Role.OPERATOR)


def require_uploader(actor: Actor) -> None:
    actor.require_owner(actor.tenant or None)


def owner_for(actor: Actor, name: str = "") -> Tenant | None:
    """Whose an upload is. A member's is always its tenant's; one of the staff's is published unless it names one."""
    if actor.role == Role.TENANT and name not in ("", actor.tenant):
        raise Forbidden(f"{actor.name} can upload only for the tenant {actor.tenant}.")
    if not (name := name or actor.tenant):
        return None
    if tenant := Tenant.objects.filter(name=name).first():
        return tenant
    raise ValidationError({"tenant": f"There is no tenant named {quoted(name)}."})


def admit(image: Image, size: int, *, actor: Actor) -> None:
    """Raises whatever would keep this image out now. Only under the write lock is the answer final."""
    actor.require_owner(image.owner)
    image.clean_fields(exclude=["size", "sha256"])
    if namesake := _namesakes(image).exclude(state=Image.State.REJECTED).first():
        problem = f"The image {namesake} exists, and its content never changes. Use another name, or delete it first."
        raise ValidationError({"name": problem})
    require_room(image.tenant, size)


def _namesakes(image: Image) -> QuerySet[Image]:
    return Image.objects.filter(name__iexact=image.name, tenant=image.tenant)


def require_room(tenant: Tenant | None, size: int) -> None:
    if size > settings.MAX_IMAGE_BYTES:
        raise TooLarge(f"The file is larger than this server's limit of {in_units(settings.MAX_IMAGE_BYTES)}.")
    if tenant and (left := quota_left(tenant)) is not None and size > left:
        raise Conflict(
            f"The file does not fit the quota of the tenant {tenant}: {in_units(left)} "
            f"of its {tenant.max_image_gb} GiB for images is left. Delete an image, or ask an admin for more."
        )


def require_disk_space(size: int) -> None:
    if size > store.free_bytes():
        raise OSError(errno.ENOSPC, f"no room for {in_units(size)}")


def quota_left(tenant: Tenant) -> int | None:
    """In bytes. None with no limit."""
    if tenant.max_image_gb is None:
        return None
    used = tenant.images.within_quota().aggregate(used=Sum("size", default=0))["used"]
    return max(0, tenant.max_image_gb * GIB - used)


@writing()
def register(image: Image, written: store.Written, *, actor: Actor, sha256: str = "") -> None:
    """Gives a written file its row, in place of a rejected image of that name."""
    if not written.size:
        raise ValidationError({"file": "The file is empty."})
    if sha256 and sha256.lower() != written.sha256:
        raise ValidationError({"sha256": f"The file that arrived has the SHA-256 {written.sha256}. Nothing was kept."})
    if image.tenant:
        image.tenant = owner_for(actor, image.tenant.name)  # its quota may have changed during the upload
    admit(image, written.size, actor=actor)
    for rejected in _namesakes(image):
        audit.delete(rejected, actor)
    image.size, image.sha256, image.created_by = written.size, written.sha256, actor.name
    audit.save(image, actor, also={"size": image.size, "sha256": image.sha256})
    touch(states.UPLOADS_TOPIC)


@writing()
def delete_image(image: Image, *, actor: Actor) -> None:
    actor.require_owner(image.owner)
    users = Instance.objects.kept().filter(image=image).select_related("tenant")
    if count := users.count():
        named = ", ".join(map(str, users[:3])) + (f" and {count - 3} more" if count > 3 else "")
        raise Conflict(f"The image {image} is in use. Delete its instances first: {named}.")
    store.remove_on_commit(image)
    audit.delete(image, actor)
