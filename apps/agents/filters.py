import django_filters
from django.db.models import Q, QuerySet

from apps.agents.liveness import Liveness
from apps.agents.models import Agent, Environment, HostStatus
from apps.agents.versions import is_behind
from apps.core.filters import AnyOf, SearchableFilters, TextAtKey, searching

JoinTokenFilters = searching(
    "description", "name", "labels__as_shown", "environment__name", "created_by", "owner__username"
)


def environment_filter(field: str) -> django_filters.Filter:
    names = Environment.objects.values_list("name", "name")
    return AnyOf(lambda: list(names.all()), field_name=f"{field}__name", label="Environment")


class HostFilters(SearchableFilters):
    search_fields = ("name", "address", "labels__as_shown", "environment__name")
    status = AnyOf(HostStatus.choices, label="Status")
    environment = environment_filter("environment")
    label = django_filters.CharFilter(method="with_label", help_text="key=value")

    def with_label(self, hosts: QuerySet, _name: str, text: str) -> QuerySet:
        key, _, value = text.partition("=")
        return hosts.alias(label=TextAtKey("labels", key)).filter(label=value)


class AgentFilters(SearchableFilters):
    search_fields = ("host__name", "name", "id", "version")
    host = django_filters.CharFilter("host__name")
    kind = AnyOf(Agent.Kind.choices, label="Kind")
    state = AnyOf([(each.value, each.title()) for each in Liveness], field_name="liveness", label="State")
    behind = django_filters.ChoiceFilter(
        choices=[("true", "Behind"), ("false", "Not behind")], method="by_age", label="Version"
    )

    def by_age(self, agents: QuerySet, _name: str, choice: str) -> QuerySet:
        in_use = Agent.objects.own().order_by().values_list("version", flat=True).distinct()
        behind = Q(kind=Agent.Kind.TRIMTAB, version__in=list(filter(is_behind, in_use)))
        return agents.filter(behind if choice == "true" else ~behind)
