from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet, Sum
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils import timezone
from django.utils.http import urlencode

from apps.core.actor import Role
from apps.core.pages.base import Page
from apps.core.pages.cells import Badge, Cell, Code, Link, Prose, host_link
from apps.core.pages.chart import Chart, count_by_hour, day_chart
from apps.core.pages.lists import BulkAction, Column, ListPage
from apps.environments import buttons, summaries
from apps.environments.actions import environments as actions
from apps.environments.filters import ConfiguredHostFilters, FactFilters, RunFilters
from apps.environments.models import Fact, HostConfig, Run, RunTally
from trimtab_agent.shared import runs

EVENTS_SHOWN = 500
DRIFT_SHOWN = 5
NO_RUNS = "No runs yet."
RUN_HINT = "Start an agent with --configure, and give its environment a revision:"
PUSH_COMMAND = "trimtab env push default FOLDER"
_STATES = (*runs.STATES, runs.UNCHANGED)


def run_chart(**chosen: Sequence[str]) -> Chart:
    """Of the runs that have one of the given values in each given field. An empty list stands for any."""
    tallies = RunTally.objects.filter(**{f"{field}__in": values for field, values in chosen.items() if values})
    return day_chart(tallies.values_list("hour", "state").annotate(Sum("runs")), _STATES, timezone.now())


class RunList(ListPage):
    template_name = "environments/runs.html"
    title = "Runs"
    section = "runs"
    intro = "Corrective: the host had changed. Intentional: the manifest had. Pending: it still differs, as in noop."
    queryset = Run.objects.in_brief().select_related("host")
    filters = RunFilters
    columns = [
        Column("Host", lambda run: Link(run.host.name, run.get_absolute_url()), "host__name"),
        Column("State", lambda run: Badge(run.state), "state"),
        Column("When", lambda run: run.finished_at, "finished_at"),
        Column("Agent", lambda run: run.get_source_display()),
        Column("Environment", lambda run: run.environment),
        Column("Revision", lambda run: Code(run.short_revision)),
        Column("Events", lambda run: run.tally),
        Column("Failure", lambda run: Prose(run.summary)),
    ]
    empty, empty_hint, empty_command = NO_RUNS, RUN_HINT, PUSH_COMMAND

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        if any(self.request.GET.get(name, "").strip() for name in ("q", "revision", "corrected", "since", "until")):
            return super().get_context_data(**kwargs)  # these ask for certain runs, which no tally counts
        return super().get_context_data(**kwargs) | {"chart": self._chart(), "drift": summaries.drift()[:DRIFT_SHOWN]}

    def _chart(self) -> Chart:
        if self.request.GET.get("host") or not self.filterset.is_valid():
            now = timezone.now()
            return day_chart(count_by_hour(self.matching(), "finished_at", "state", now), _STATES, now)
        return run_chart(**{name: self.filterset.form.cleaned_data[name] for name in RunTally.SORTED_BY})


class RunPage(Page):
    template_name = "environments/run.html"
    section = "runs"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        run = get_object_or_404(Run.objects.select_related("host", "rollout"), pk=kwargs["pk"])
        self.title = str(run)
        events = sorted(run.events_for(self.actor), key=lambda event: event["status"] != runs.FAILED)
        return super().get_context_data(
            run=run,
            error=run.error_for(self.actor),
            events=events[:EVENTS_SHOWN],
            unlisted=max(sum(run.counts.values()) - len(events[:EVENTS_SHOWN]), 0),
            leftovers=list(run.leftovers.order_by("id")) if run.is_own else [],
            logs=run.logs_for(self.actor),
            offered=[buttons.run_now(run.host)] if run.is_own and not run.host.retired_at else [],
        )


def _last_run(config: HostConfig) -> Cell:
    return (
        Link(config.last_run.short_revision or "none", config.last_run.get_absolute_url())
        if config.last_run
        else Cell("")
    )


class ConfiguredHostList(ListPage):
    title = "Configured hosts"
    section = "configured-hosts"
    intro = "Each host on which Trimtab's own agent makes runs, as its last one left it."
    filters = ConfiguredHostFilters
    columns = [
        Column("Host", lambda row: host_link(row.host.name), "host__name"),
        Column("State", lambda row: Badge(row.run_state), "run_state"),
        Column("Environment", lambda row: row.host.environment.name, "host__environment__name"),
        Column("Last run", lambda row: row.last_run and row.last_run.finished_at, "last_finished_at"),
        Column("Of revision", _last_run, "last_revision"),
        Column("Events", lambda row: row.last_run.tally if row.last_run else []),
        Column(
            "Note",
            lambda row: Prose(row.pause_reason if row.is_paused else row.last_run.summary if row.last_run else ""),
        ),
    ]
    bulk_actions = [
        BulkAction("Run now", actions.run_configured, Role.OPERATOR, f"Have these hosts run now? {buttons.PUTS_BACK}")
    ]
    empty, empty_hint, empty_command = NO_RUNS, RUN_HINT, PUSH_COMMAND

    def rows(self) -> QuerySet:
        hosts = summaries.configured_hosts().select_related("host__environment", "last_run")
        return hosts.defer("facts", "sources", "last_run__events").order_by("host__name")


def _search(**filters: str) -> str:
    return f"{reverse('facts')}?{urlencode(filters)}"


class FactList(ListPage):
    title = "Facts"
    section = "facts"
    intro = "What hosts say of themselves. Type a name and a value, such as: os.id debian"
    queryset = Fact.objects.filter(host__retired_at=None).select_related("host__environment")
    filters = FactFilters
    columns = [
        Column("Fact", lambda fact: Link(fact.name, _search(name=fact.name), wide=True), "name"),
        Column("Value", lambda fact: Link(fact.value, _search(name=fact.name, value=fact.value), wide=True), "value"),
        Column("Host", lambda fact: host_link(fact.host.name), "host__name"),
        Column("Environment", lambda fact: fact.host.environment.name, "host__environment__name"),
    ]
    empty = "No facts yet. An agent gathers them when it runs with --configure."
