"""Removes old tombstones, so that a store whose keys come and go does not grow."""

from datetime import timedelta

from django.utils import timezone

from apps.core.batches import batches
from apps.core.changes import writing
from apps.core.models import Cursor
from apps.kv import rows
from apps.kv.models.keys import Key

# Any time would be correct. A watcher that is away for longer is told of a change that may not be its own.
KEPT = timedelta(minutes=15)
BATCH = 500


def reap_tombstones() -> None:
    old = Key.objects.filter(deleted=True, modified_at__lt=timezone.now() - KEPT).order_by()
    for some in batches(list(old.values_list("name", "modify_index")), BATCH):
        with writing():
            old.filter(name__in=[name for name, _ in some]).delete()  # not one that has been written again
            Cursor(job=rows.REAPING, index=max(rows.forgotten_up_to(), *(index for _, index in some))).save()
