from uuid import UUID

import django_filters
from django.db.models import QuerySet

from apps.access.models import Token
from apps.agents.filters import environment_filter
from apps.core.filters import AnyOf, HistoryFilters, SearchableFilters
from apps.services.models import UNCHECKED, CheckChange, Ruling, Service, Sync
from trimtab_agent.shared.services import STATUSES


class ServiceFilters(SearchableFilters):
    search_fields = ("service_id", "name", "host__name", "file")
    sync = AnyOf(Sync.choices, label="Sync")
    status = AnyOf([(each, each.title()) for each in (*STATUSES, UNCHECKED)], label="Health")
    environment = environment_filter("host__environment")
    host = django_filters.CharFilter("host__name")
    id = django_filters.CharFilter("service_id")
    token = django_filters.UUIDFilter(method="with_token", help_text="The ID of the token that they depend on.")

    class Meta:
        model = Service
        fields = ["name"]

    def with_token(self, services: QuerySet, _name: str, token: UUID) -> QuerySet:
        return services.filter(token_digest__in=Token.objects.filter(pk=token).values("digest"))


class RulingFilters(HistoryFilters):
    time_field = "decided_at"
    search_fields = ("name", "host__name", "decided_by")
    decision = AnyOf(Ruling.Decision.choices, label="Decision")
    host = django_filters.CharFilter("host__name")


class CheckChangeFilters(HistoryFilters):
    time_field = "at"
    search_fields = ("check_id", "service_id", "host__name", "output")
    status = AnyOf([(each, each.title()) for each in STATUSES], label="Became")
    host = django_filters.CharFilter("host__name")

    class Meta:
        model = CheckChange
        fields = ["service_id", "check_id"]
