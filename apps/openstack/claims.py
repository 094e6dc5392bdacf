"""Of several workers, one gets each poll of a cloud, and only that poll may store anything."""

import contextlib
import uuid
from collections.abc import Iterator

from apps.core import clocks
from apps.core.changes import writing
from apps.openstack.models import Cloud

LEASE = 90  # seconds from a poll's start or last write, after which its worker is taken for dead


class Superseded(Exception):
    """The cloud was edited or removed during the poll, or another worker has taken it over."""


@writing()
def claim(seen: Cloud) -> Cloud | None:
    """The cloud as it is now, unless it has been claimed since it was seen."""
    unclaimed, now = Cloud.objects.filter(pk=seen.pk, claim=seen.claim, next_poll=seen.next_poll), clocks.uptime()
    if unclaimed.update(claim=uuid.uuid4(), next_poll=now + LEASE, progressed=now):
        return Cloud.objects.get(pk=seen.pk)
    return None


@contextlib.contextmanager
def holding(cloud: Cloud, **values: object) -> Iterator[None]:
    """A write of the poll that claimed the cloud. It renews the lease, and sets these fields."""
    with writing():
        now = clocks.uptime()
        values = {"progressed": now, "next_poll": now + LEASE} | values
        if not Cloud.objects.filter(pk=cloud.pk, claim=cloud.claim).update(**values):
            raise Superseded
        yield
