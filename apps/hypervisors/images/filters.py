import django_filters

from apps.core.filters import AnyOf, SearchableFilters
from apps.hypervisors.models import Image


class ImageFilters(SearchableFilters):
    search_fields = ("name", "description", "tenant__name", "sha256")
    state = AnyOf(Image.State.choices, label="State")
    format = AnyOf(Image.Format.choices, label="Format")
    name = django_filters.CharFilter()
    tenant = django_filters.CharFilter("tenant__name")
