import django_filters

from apps.alerts.models import Delivery, Reason
from apps.core.filters import AnyOf, SearchableFilters, searching

RouteFilters = searching("name", "recipients")


class DeliveryFilters(SearchableFilters):
    search_fields = ("subject", "recipients", "error")
    state = AnyOf(Delivery.State.choices, label="State")
    reason = AnyOf(Reason.choices, label="Reason")
    route = django_filters.CharFilter("route__name")
