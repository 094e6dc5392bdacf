"""How a finding about health ended. It is a cure only if something that was critical has been seen to be well."""

from collections import defaultdict

from django.db.models import Exists, OuterRef, Q

from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Deliberate
from apps.services.external import health as external
from apps.services.models import CatalogCheck, CatalogService, Removal
from trimtab_agent.shared.text import quoted

_DROPPED = "while it was critical, perhaps by DeregisterCriticalServiceAfter. Nobody has seen it well."
_MAINTENANCE = Deliberate("It is in maintenance.")

_critical = CatalogCheck.objects.filter(status="critical")
instance_faults = CatalogService.objects.annotate(
    own_fault=Exists(_critical.filter(service=OuterRef("pk"))),
    host_fault=Exists(_critical.filter(node=OuterRef("node"), service=None)),
).values_list("own_fault", "host_fault")
_IS_DROPPED = Q(check_id="")
_is_back = Exists(CatalogService.objects.filter(node=OuterRef("host"), service_id=OuterRef("service_id")))
# These are kept until the maintenance ends, or nobody would be told that the host has come back without them.
dropped_in_maintenance = Removal.objects.filter(_IS_DROPPED, ~_is_back, host__maintenance_since__isnull=False)


class Endings:
    """What is still critical once its finding has ended can only be in maintenance, or on a silent host."""

    def __init__(self) -> None:
        self._by_subject: dict[tuple[str, str], Removal] = {}
        self._by_name: dict[str, list[Removal]] = defaultdict(list)
        self._of_hosts: dict[str, Removal] = {}
        removals = Removal.objects.exclude(_IS_DROPPED & _is_back).exclude(pk__in=dropped_in_maintenance.values("pk"))
        for each in removals.select_related("host"):
            self._by_subject[each.host.name, each.service_id or each.check_id] = each
            if each.service_id:
                self._by_name[each.name_key].append(each)
            else:
                self._of_hosts[each.host.name] = each

    def how_it_ended(self, finding: Finding) -> str:
        if finding.kind == Kind.SERVICE_DOWN:
            return self._of_service(finding)
        outside = external.how_it_ended(finding)
        return self._of_check(finding) if outside is None else outside

    def _of_check(self, finding: Finding) -> str:
        if removal := self._by_subject.get((finding.host, finding.subject)):
            return _unchecked(removal) if removal.check_id else f"The agent removed it {_DROPPED}"
        if instance := instance_faults.filter(node__name_key=finding.host.lower(), service_id=finding.subject).first():
            own_fault, _ = instance
            return _MAINTENANCE if own_fault else ""
        of_host = Q(node__name_key=finding.host.lower(), service=None, check_id=finding.subject)
        status = CatalogCheck.objects.filter(of_host).values_list("status", flat=True).first()
        if status is None:
            return Deliberate("It has left the catalog.")
        return _MAINTENANCE if status == "critical" else ""

    def _of_service(self, finding: Finding) -> str:
        instances, removals = (
            instance_faults.filter(name_key=finding.subject.lower()),
            self._by_name[finding.subject.lower()],
        )
        if any(not any(faults) for faults in instances):
            of_hosts = [self._of_hosts[host] for host in finding.spans if host in self._of_hosts]
            return next((_unchecked(each) for each in (*removals, *of_hosts) if each.check_id), "")
        if outside := external.how_it_ended(finding):
            return outside
        if any(not each.check_id for each in removals):
            return f"Nothing serves it still: the agent removed its last instance {_DROPPED}"
        if instances:
            return _MAINTENANCE
        return Deliberate("Nothing serves it still: its last instance has left the catalog.")


def _unchecked(removal: Removal) -> str:
    return Deliberate(f"The check {quoted(removal.check_id)} was removed while it was critical.")
