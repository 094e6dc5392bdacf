import django_filters

from apps.core.actor import Role
from apps.core.filters import AnyOf, SearchableFilters, searching

TenantFilters = searching("name", "description")
PolicyFilters = searching("name", "description", "rules")
AclRoleFilters = searching("name", "description")


class UserFilters(SearchableFilters):
    search_fields = ("username", "email", "tenant__name")
    tenant = django_filters.CharFilter("tenant__name")
    role = AnyOf(Role.choices, label="Role")


class TokenFilters(SearchableFilters):
    search_fields = ("description", "id", "created_by", "owner__username", "tenant__name")
    acl_role = django_filters.CharFilter("acl_roles__name", label="ACL role")
    owner = django_filters.CharFilter("owner__username")
    tenant = django_filters.CharFilter("tenant__name")
    role = AnyOf(Role.choices, label="Role")
