"""Instances' names in DNS, and the slices of the catalog from which agents answer for them."""

from django.db.models.functions import Lower

from apps.access.models import Tenant
from apps.hypervisors.models import Instance
from trimtab_agent.shared import catalog
from trimtab_agent.shared.catalog import ListedGuest, Slice


def label_for(instance: Instance) -> str:
    """Its name as one label. Its ID stands in where DNS, which ignores case, could take that for another's."""
    label = instance.name.lower().replace(".", "-")
    has_twin = Tenant.objects.filter(name__iexact=instance.tenant.name).count() > 1  # release 1 allowed such pairs
    is_taken = instance.tenant.instances.kept().filter(dns_label=label).exists()
    return str(instance.pk) if has_twin or is_taken else label


def load_tenants(_rest: str) -> Slice:
    return Slice(tenants={name.lower(): {} for name in Tenant.objects.values_list("name", flat=True)})


def load_guests(tenant: str) -> Slice:
    """Rights are checked on the name as asked, so only that spelling may match. `iexact` takes a long s for an s."""
    leased = Instance.objects.kept().alias(owner=Lower("tenant__name")).filter(owner=tenant, leases__isnull=False)
    rows = leased.select_related("hypervisor__host").only(
        "dns_label", "state", "network", "bridge", "leases", "hypervisor__host__name"
    )
    listed = {
        row.dns_label: ListedGuest(seen.ips, str(row.hypervisor) if seen.host_only else "")
        for row in rows
        if (seen := row.addresses).ips
    }
    return Slice(tenants={tenant: listed} if listed else {})


SLICES = {catalog.ALL_TENANTS: load_tenants, catalog.TENANT_TOPIC: load_guests}
