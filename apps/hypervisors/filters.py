import django_filters
from django.db.models import QuerySet

from apps.agents.filters import environment_filter
from apps.core.filters import AnyOf, SearchableFilters
from apps.hypervisors.models import Hypervisor, Instance


def _state_filter(choices: list[tuple[str, str]]) -> AnyOf:
    return AnyOf(choices, label="State", method=lambda rows, _name, states: rows.shown_as(states))


class HypervisorFilters(SearchableFilters):
    search_fields = ("host__name", "host__labels__as_shown", "driver", "reason")
    state = _state_filter(Hypervisor.State.choices)
    environment = environment_filter("host__environment")


class InstanceFilters(SearchableFilters):
    search_fields = ("name", "id", "tenant__name", "image_name", "hypervisor__host__name", "leases__addresses")
    state = _state_filter(Instance.State.choices)
    name = django_filters.CharFilter()
    tenant = django_filters.CharFilter("tenant__name")
    host = django_filters.CharFilter("hypervisor__host__name")
    image = django_filters.CharFilter("image_name")

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        """Deleted instances are listed only when asked for."""
        instances = super().filter_queryset(queryset)
        return instances if self.form.cleaned_data.get("state") else instances.kept()
