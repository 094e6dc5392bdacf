"""Service names that a host's environment lets it list, with no token."""

from collections.abc import Iterable

from apps.core.changes import writing
from apps.services.claims import granted_names
from apps.services.models import Grant
from apps.services.reconcile import reconcile_host


@writing()
def grant(host_id: int, names: Iterable[str], *, keep_others: bool = False) -> None:
    before = granted_names(host_id)
    after = {name.lower() for name in names} | (before if keep_others else set())
    if after != before:
        Grant.objects.filter(host=host_id, name_key__in=before - after).delete()
        Grant.objects.bulk_create(Grant(host_id=host_id, name_key=name) for name in after - before)
        reconcile_host(host_id)
