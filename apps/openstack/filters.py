import django_filters

from apps.core.filters import AnyOf, SearchableFilters, searching
from apps.openstack.models import ComputeHost

CloudFilters = searching("name", "auth_url", "region")


class ComputeHostFilters(SearchableFilters):
    search_fields = ("name", "zone")
    cloud = django_filters.CharFilter("cloud__name")
    verdict = AnyOf(ComputeHost.Verdict.choices, field_name="current_verdict", label="Verdict")
    state = AnyOf(ComputeHost.State.choices, field_name="current_state", label="Service")
