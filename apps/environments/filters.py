import django_filters
from django.db.models import Exists, OuterRef, Q, QuerySet

from apps.agents.filters import environment_filter
from apps.agents.models import Environment, Host
from apps.core.filters import AnyOf, HistoryFilters, SearchableFilters, containing, searching
from apps.environments.models import Correction, Rollout, Run
from apps.environments.summaries import NO_RUN
from trimtab_agent.shared import runs

EnvironmentFilters = searching("name", "description")
RuleFilters = searching("description", "name", "labels__as_shown", "facts__as_shown", "environment__name")
_FEW_KEYS = 200
_STATES = [(each, each.title()) for each in (*runs.STATES, runs.UNCHANGED)]


def _environments_of_runs() -> list[tuple[str, str]]:
    """Puppet's need not exist in Trimtab."""
    named = Run.objects.environment_names()
    return [(name, name) for name in sorted({*named, *Environment.objects.values_list("name", flat=True)})]


def _keys(rows: QuerySet) -> list[int] | QuerySet:
    """Within an OR, a database uses an index for a list but not for a subquery. Many keys gain nothing from one."""
    keys = rows.order_by().values_list("pk", flat=True)
    few = list(keys[: _FEW_KEYS + 1])
    return few if len(few) <= _FEW_KEYS else keys


class RunFilters(HistoryFilters):
    time_field = "finished_at"
    state = AnyOf(_STATES, label="State")
    environment = AnyOf(_environments_of_runs, label="Environment")
    source = AnyOf(Run.Source.choices, label="Agent")
    host = django_filters.CharFilter("host__name")
    revision = django_filters.CharFilter(lookup_expr="startswith")
    corrected = django_filters.CharFilter(method="correcting", help_text="The path of a resource that was put back.")

    def search(self, rows: QuerySet, _name: str, text: str) -> QuerySet:
        """Runs are too many to read, so each word is looked up where it can occur, and the runs are found by index."""
        environments = Run.objects.environment_names()
        for word in text.split():
            hosts = Host.objects.filter(containing(word, "name"))
            explained = Run.objects.exclude(summary="").filter(containing(word, "summary"))
            of_revision = Q(revision__startswith=word)
            places = Q(host__in=_keys(hosts)) | Q(pk__in=_keys(explained))
            places |= Q(environment__in=[name for name in environments if word.lower() in name.lower()])
            # A place with no match drops out of the query, which then needs just one index.
            rows = rows.filter(places | of_revision if Run.objects.filter(of_revision).exists() else places)
        return rows

    def correcting(self, rows: QuerySet, _name: str, path: str) -> QuerySet:
        return rows.filter(Exists(Correction.objects.filter(run=OuterRef("pk"), path=path)))


class RolloutFilters(HistoryFilters):
    time_field = "created_at"
    search_fields = ("revision__pk", "message", "created_by")
    state = AnyOf(Rollout.State.choices, label="State")
    environment = environment_filter("environment")


class ConfiguredHostFilters(SearchableFilters):
    search_fields = ("host_name", "last_revision", "pause_reason")
    state = AnyOf(
        [
            *_STATES,
            *((each, each.title()) for each in ("silent", "overdue", "paused", "maintenance")),
            (NO_RUN, "No run"),
        ],
        field_name="run_state",
        label="State",
    )
    environment = environment_filter("host__environment")
    revision = django_filters.CharFilter("last_revision", lookup_expr="startswith")


class FactFilters(SearchableFilters):
    search_fields = ("name", "value", "host__name")
    environment = environment_filter("host__environment")
    host = django_filters.CharFilter("host__name")
    name = django_filters.CharFilter()
    value = django_filters.CharFilter()
