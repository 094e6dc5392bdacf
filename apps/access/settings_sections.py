from apps.access import api
from apps.access.models import DEFAULT_TENANT, MANAGEMENT_POLICY_ID, Policy, Tenant
from apps.core.rest.sections import Section


class Policies(Section):
    key = "policies"
    viewset = api.PolicyViewSet
    queryset = Policy.objects.exclude(pk=MANAGEMENT_POLICY_ID)


class Tenants(Section):
    key = "tenants"
    viewset = api.TenantViewSet
    queryset = Tenant.objects.all()
    permanent = (DEFAULT_TENANT,)


SECTIONS = [Policies, Tenants]
