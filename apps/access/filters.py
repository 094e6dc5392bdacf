from apps.core.actor import Role
from apps.core.filters import AnyOf, SearchableFilters, searching

PolicyFilters = searching("name", "description", "rules")


class UserFilters(SearchableFilters):
    search_fields = ("username", "email")
    role = AnyOf(Role.choices, label="Role")


class TokenFilters(SearchableFilters):
    search_fields = ("description", "id", "created_by")
    role = AnyOf(Role.choices, label="Role")
