import django_filters

from apps.alerts.models import Channel, Delivery, Reason
from apps.core.filters import AnyOf, HistoryFilters, searching

RouteFilters = searching("name", "recipients")


class DeliveryFilters(HistoryFilters):
    time_field = "created_at"
    search_fields = ("subject", "recipients", "error")
    state = AnyOf(Delivery.State.choices, label="State")
    channel = AnyOf(Channel.choices, label="Channel")
    reason = AnyOf(Reason.choices, label="Reason")
    route = django_filters.CharFilter("route__name")
