"""Takes images from `checking` to `ready` or `rejected`."""

import logging

from django.conf import settings

from apps.core import audit
from apps.core.actor import SYSTEM
from apps.core.changes import writing
from apps.hypervisors.images import checks, store
from apps.hypervisors.images.checks.verdicts import CannotCheck, Unfit
from apps.hypervisors.models import Image

log = logging.getLogger(__name__)
OLDER_AT_ONCE = 50  # so that uploads do not wait long


def judge_waiting() -> None:
    # New ones first: those with a reason have been tried, and may be slow to fail again.
    for image in Image.objects.filter(state=Image.State.CHECKING).select_related("tenant").order_by("reason", "size"):
        judge(image)


def judge_older() -> None:
    """Those accepted before disks were checked for boot code. Instances may use one, so a bad one keeps its file."""
    unchecked = Image.objects.filter(state=Image.State.READY, boot_checked=False)
    # At random, or those that cannot be checked would take every turn.
    for image in unchecked.select_related("tenant").order_by("?")[:OLDER_AT_ONCE]:
        verdict = {}
        try:
            checks.require_bootable(store.path_of(image), image.format, image.virtual_size)
        except Unfit as fault:
            verdict = {"state": Image.State.UNBOOTABLE, "reason": str(fault)}
        except CannotCheck as trouble:
            log.debug("The image %s waits: %s", image, trouble)
            continue
        with writing():
            unchecked.filter(pk=image.pk).update(boot_checked=True, **verdict)


def judge(image: Image) -> None:
    """Call it outside the write lock: a check can take minutes."""
    try:
        virtual_size = checks.examine(store.path_of(image), image.format, image.size, settings.MAX_IMAGE_BYTES)
    except Unfit as fault:
        _record(image, Image.State.REJECTED, str(fault))
    except CannotCheck as trouble:
        if str(trouble) != image.reason:
            log.warning("The image %s waits: %s", image, trouble)
            _record(image, Image.State.CHECKING, str(trouble))
    else:
        _record(image, Image.State.READY, "", virtual_size)


@writing()
def _record(image: Image, state: str, reason: str, virtual_size: int = 0) -> None:
    waiting = Image.objects.filter(pk=image.pk, state=Image.State.CHECKING)
    if not waiting.update(state=state, reason=reason, virtual_size=virtual_size, boot_checked=True):
        return  # deleted meanwhile, or judged by another worker
    image.refresh_from_db()
    if state == Image.State.REJECTED:
        store.remove_on_commit(image)
        audit.record(SYSTEM, "image.reject", image, reason=reason)
