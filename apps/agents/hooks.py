from collections.abc import Iterable, Mapping

from django.db.models.lookups import Exact

from apps.agents.models import Host
from apps.core.extensions import Hooks
from apps.core.filters import TextAtKey


def _hosts_with_labels(labels: Mapping[str, str]) -> Iterable[tuple[str, str]]:
    hosts = Host.objects.in_service().filter(*(Exact(TextAtKey("labels", key), value) for key, value in labels.items()))
    return hosts.order_by().values_list("name", "environment__name")


hooks = Hooks(hosts_with_labels=_hosts_with_labels)
