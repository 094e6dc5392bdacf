"""A service file can be as the manifest wants it while the service is out of the catalog. That is not `unchanged`."""

from collections.abc import Iterable

from msgspec.structs import replace

from apps.environments.models import HostConfig
from apps.services.models import CatalogService
from trimtab_agent.shared import resources, runs


def _listed(host_id: int, field: str) -> set[str]:
    return set(CatalogService.objects.filter(node=host_id, withdrawn=False).values_list(field, flat=True))


def unlisted(host_id: int, catalog: Iterable[resources.Resource]) -> tuple[str, ...]:
    """The IDs of those that the catalog declares."""
    declared = {each.path for each in catalog if isinstance(each, resources.CatalogService) and not each.absent}
    return tuple(sorted(declared - _listed(host_id, "service_id"))) if declared else ()


def amended(config: HostConfig, report: runs.RunReport) -> runs.RunReport:
    """An agent of release 1 does not say so itself. Nor does it bring the service back before it reloads."""
    if not config.services or report.cached_since or runs.state_of(report.counts, report.error) != runs.UNCHANGED:
        return report
    listed = _listed(config.pk, "name_key")
    events = tuple(runs.unlisted_service(name) for name in config.services if name.lower() not in listed)
    return replace(report, events=events, counts=runs.count(events)) if events else report
