"""An image that has passed its checks is `ready` only while an instance could start from it."""

from collections.abc import Collection

from apps.core.changes import writing
from apps.hypervisors.images import store
from apps.hypervisors.models import Image

State = Image.State
FILE_IS_GONE = "Its file is gone from the server. Restore it, or delete the image and upload it anew."
_QUARANTINED = "It has never booted, and keeps failing on hosts that work. It cannot be launched for now."


def set_quarantined(images: Collection[Image]) -> None:
    """Within `writing`. Takes all that the evidence policy holds in quarantine now."""
    keys = [image.pk for image in images]
    Image.objects.filter(state=State.READY, pk__in=keys).update(state=State.QUARANTINED, reason=_QUARANTINED)
    Image.objects.filter(state=State.QUARANTINED).exclude(pk__in=keys).update(state=State.READY, reason="")


def look_for_files() -> None:
    for image in Image.objects.filter(state__in=Image.ACCEPTED).only("state").order_by():
        is_there = store.path_of(image).is_file()
        if is_there == (image.state == State.MISSING):
            state, reason = (State.READY, "") if is_there else (State.MISSING, FILE_IS_GONE)
            with writing():
                Image.objects.filter(pk=image.pk, state=image.state).update(state=state, reason=reason)
