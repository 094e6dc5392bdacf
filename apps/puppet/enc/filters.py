import django_filters

from apps.agents.filters import environment_filter
from apps.core.filters import SearchableFilters


class ClassSetFilters(SearchableFilters):
    search_fields = ("host", "environment__name", "class_names")
    environment = environment_filter("environment")
    host = django_filters.CharFilter(lookup_expr="iexact")
