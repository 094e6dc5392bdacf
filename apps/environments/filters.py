import django_filters
from django.db.models import Exists, OuterRef, QuerySet

from apps.agents.filters import environment_filter
from apps.agents.models import Environment
from apps.core.filters import AnyOf, SearchableFilters, searching
from apps.environments.models import Correction, Rollout, Run
from apps.environments.summaries import NO_RUN
from trimtab_agent.shared import runs

EnvironmentFilters = searching("name", "description")
RuleFilters = searching("description", "name", "labels", "facts", "environment__name")
_STATES = [(each, each.title()) for each in (*runs.STATES, runs.UNCHANGED)]


def _environments_of_runs() -> list[tuple[str, str]]:
    """Puppet's need not exist in Trimtab."""
    named = Run.objects.exclude(environment="").order_by().values_list("environment", flat=True).distinct()
    return [(name, name) for name in sorted({*named, *Environment.objects.values_list("name", flat=True)})]


class RunFilters(SearchableFilters):
    search_fields = ("host__name", "environment", "revision", "summary")
    state = AnyOf(_STATES, label="State")
    environment = AnyOf(_environments_of_runs, label="Environment")
    source = AnyOf(Run.Source.choices, label="Agent")
    host = django_filters.CharFilter("host__name")
    revision = django_filters.CharFilter(lookup_expr="startswith")
    corrected = django_filters.CharFilter(method="correcting", help_text="The path of a resource that was put back.")

    def correcting(self, rows: QuerySet, _name: str, path: str) -> QuerySet:
        return rows.filter(Exists(Correction.objects.filter(run=OuterRef("pk"), path=path)))


class RolloutFilters(SearchableFilters):
    search_fields = ("revision__pk", "message", "created_by")
    state = AnyOf(Rollout.State.choices, label="State")
    environment = environment_filter("environment")


class ConfiguredHostFilters(SearchableFilters):
    search_fields = ("host__name", "last_run__revision", "pause_reason")
    state = AnyOf(
        [*_STATES, ("silent", "Silent"), ("overdue", "Overdue"), ("paused", "Paused"), (NO_RUN, "No run")],
        field_name="run_state",
        label="State",
    )
    environment = environment_filter("host__environment")
    revision = django_filters.CharFilter("last_run__revision", lookup_expr="startswith")


class FactFilters(SearchableFilters):
    search_fields = ("name", "value", "host__name")
    environment = environment_filter("host__environment")
    host = django_filters.CharFilter("host__name")
    name = django_filters.CharFilter()
    value = django_filters.CharFilter()
