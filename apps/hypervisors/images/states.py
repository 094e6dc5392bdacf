"""Moves images between states. One is `ready` once it passes its checks, and while an instance could start from it."""

import logging
from collections.abc import Collection

from django.conf import settings
from django.db.models import Q, QuerySet

from apps.core import audit
from apps.core.actor import SYSTEM
from apps.core.changes import writing
from apps.hypervisors.images import checks, store
from apps.hypervisors.images.checks.verdicts import CannotCheck, Unfit
from apps.hypervisors.models import Image

log = logging.getLogger(__name__)
UPLOADS_TOPIC = "image-uploads"
OLDER_AT_ONCE = 50  # so that uploads do not wait long
State = Image.State
_QUARANTINED = "It has never booted, and keeps failing on hosts that work. It cannot be launched for now."


def check_waiting() -> None:
    # New ones first: those with a reason have been tried, and may be slow to fail again.
    for image in Image.objects.filter(state=State.CHECKING).select_related("tenant").order_by("reason", "size"):
        check_image(image)


def check_older() -> None:
    """Those accepted before disks were checked for boot code. Instances may use one, so a bad one keeps its file."""
    unchecked = Image.objects.filter(state=State.READY, boot_checked=False)
    # At random, or those that cannot be checked would take every turn.
    for image in unchecked.select_related("tenant").order_by("?")[:OLDER_AT_ONCE]:
        verdict = {}
        try:
            checks.require_bootable(store.path_of(image), image.format, image.virtual_size)
        except Unfit as fault:
            verdict = {"state": State.UNBOOTABLE, "reason": str(fault)}
        except CannotCheck as trouble:
            log.debug("The image %s waits: %s", image, trouble)
            continue
        with writing():
            unchecked.filter(pk=image.pk).update(boot_checked=True, **verdict)


def check_image(image: Image) -> None:
    """Call it outside the write lock: a check can take minutes."""
    try:
        virtual_size = checks.examine(store.path_of(image), image.format, image.size, settings.MAX_IMAGE_BYTES)
    except Unfit as fault:
        _record(image, State.REJECTED, str(fault))
    except CannotCheck as trouble:
        if str(trouble) != image.reason:
            log.warning("The image %s waits: %s", image, trouble)
            _record(image, State.CHECKING, str(trouble))
    else:
        _record(image, State.READY, "", virtual_size)


@writing()
def _record(image: Image, state: str, reason: str, virtual_size: int = 0) -> None:
    waiting = Image.objects.filter(pk=image.pk, state=State.CHECKING)
    if not waiting.update(state=state, reason=reason, virtual_size=virtual_size, boot_checked=True):
        return  # deleted meanwhile, or judged by another worker
    image.refresh_from_db()
    if state == State.REJECTED:
        store.remove_on_commit(image)
        audit.record(SYSTEM, "image.reject", image, reason=reason)


def is_quarantine_current(images: Collection[Image]) -> bool:
    """Whether `set_quarantined` would change nothing."""
    return not any(rows.exists() for rows in _entering_and_leaving(images))


def set_quarantined(images: Collection[Image]) -> None:
    """Within `writing`. Takes all that the evidence policy holds in quarantine now."""
    entering, leaving = _entering_and_leaving(images)
    entering.update(state=State.QUARANTINED, reason=_QUARANTINED)
    leaving.update(state=State.READY, reason="")


def _entering_and_leaving(images: Collection[Image]) -> tuple[QuerySet[Image], QuerySet[Image]]:
    held = Q(pk__in=[image.pk for image in images])
    return Image.objects.filter(held, state=State.READY), Image.objects.filter(~held, state=State.QUARANTINED)


def look_for_files() -> None:
    for image in Image.objects.filter(state__in=Image.ACCEPTED).only("state", "reason", "size").order_by():
        fault = store.fault_of(image)
        if fault != (image.reason if image.state == State.MISSING else ""):
            with writing():
                unchanged = Image.objects.filter(pk=image.pk, state=image.state)
                unchanged.update(state=State.MISSING if fault else State.READY, reason=fault)
