"""Counts a cloud's hypervisors by verdict, for its pages and the API."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Count

from apps.openstack.models import ComputeHost


def count(clouds: Iterable[Any]) -> None:
    """Gives each cloud a `tally`, with one query."""
    by_key = {cloud.pk: cloud for cloud in clouds}
    for cloud in by_key.values():
        cloud.tally = dict.fromkeys(ComputeHost.Verdict.values, 0)
    rows = ComputeHost.objects.filter(cloud__in=by_key).as_seen_now().order_by()
    for key, verdict, number in rows.values_list("cloud", "current_verdict").annotate(Count("pk")):
        by_key[key].tally[verdict] = number


def of(cloud: Any) -> dict[str, int]:
    if not hasattr(cloud, "tally"):
        count([cloud])
    return cloud.tally
