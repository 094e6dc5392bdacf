import django_filters

from apps.consul.models import UNKNOWN_STATE, Coverage, Node
from apps.core.filters import AnyOf, SearchableFilters, searching

ClusterFilters = searching("name", "url")


class NodeFilters(SearchableFilters):
    search_fields = ("name", "address", "why")
    cluster = django_filters.CharFilter("cluster__name")
    coverage = AnyOf(Coverage.choices, field_name="seen", label="Coverage")
    state = AnyOf([*Node.State.choices, (UNKNOWN_STATE, "Unknown")], field_name="member", label="Member")
