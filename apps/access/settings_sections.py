from apps.access import api
from apps.access.models import BUILT_IN_POLICY_IDS, DEFAULT_TENANT, AclRole, Policy, Tenant
from apps.core.rest.sections import Section


class Policies(Section):
    key = "policies"
    viewset = api.PolicyViewSet
    queryset = Policy.objects.exclude(pk__in=BUILT_IN_POLICY_IDS)


class AclRoles(Section):
    key = "acl_roles"
    viewset = api.AclRoleViewSet
    queryset = AclRole.objects.prefetch_related("policies")


class Tenants(Section):
    key = "tenants"
    viewset = api.TenantViewSet
    queryset = Tenant.objects.all()
    permanent = (DEFAULT_TENANT,)


SECTIONS = [Policies, AclRoles, Tenants]
