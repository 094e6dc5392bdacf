"""An image that has passed its checks is `ready` only while an instance could start from it."""

from collections.abc import Collection

from apps.core.changes import writing
from apps.hypervisors.images import store
from apps.hypervisors.models import Image

State = Image.State
_QUARANTINED = "It has never booted, and keeps failing on hosts that work. It cannot be launched for now."


def set_quarantined(images: Collection[Image]) -> None:
    """Within `writing`. Takes all that the evidence policy holds in quarantine now."""
    keys = [image.pk for image in images]
    Image.objects.filter(state=State.READY, pk__in=keys).update(state=State.QUARANTINED, reason=_QUARANTINED)
    Image.objects.filter(state=State.QUARANTINED).exclude(pk__in=keys).update(state=State.READY, reason="")


def look_for_files() -> None:
    for image in Image.objects.filter(state__in=Image.ACCEPTED).only("state", "reason", "size").order_by():
        fault = store.fault_of(image)
        if fault != (image.reason if image.state == State.MISSING else ""):
            with writing():
                unchanged = Image.objects.filter(pk=image.pk, state=image.state)
                unchanged.update(state=State.MISSING if fault else State.READY, reason=fault)
