from collections import Counter
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Case, Count, F, Max, When
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from apps.agents.actions import delete_environment
from apps.agents.models import Environment
from apps.core.actor import Role
from apps.core.changes import writing
from apps.core.errors import Refusal
from apps.core.pages.base import LivePage, Page
from apps.core.pages.cells import Badge, Button, Cell, Code, Link, Prose
from apps.core.pages.editing import EditPage, show_on
from apps.core.pages.lists import BulkAction, Column, ListPage, NewLink
from apps.core.pages.matches import ShowsMatches, matched
from apps.core.questions import Stake, digest
from apps.core.snapshots import differ
from apps.environments import buttons, summaries
from apps.environments.actions import environments as actions
from apps.environments.actions.rollouts import promote
from apps.environments.classification import membership
from apps.environments.filters import EnvironmentFilters, RolloutFilters, RuleFilters
from apps.environments.forms import SETTINGS, EnvironmentForm, PromoteForm, RuleForm
from apps.environments.models import Admission, Rollout, Rule, Secret, Setup
from apps.environments.models.revisions import SHORT_ID
from apps.environments.models.rollouts import UNTRIED
from apps.environments.questions import against_promoting, replaced
from apps.environments.revisions import diffs
from apps.environments.rollouts import checks, verdicts
from apps.environments.rollouts.failed_runs import failed_run
from apps.environments.views.runs import run_chart
from apps.findings.models import Finding
from apps.findings.views import ShowsFindings

ROWS_SHOWN = 10
HOSTS_SHOWN = 20
PUSH_COMMAND = "trimtab env push NAME FOLDER"


def _edit(environment: Environment) -> Button:
    return Button("Edit", reverse("environment-edit", args=[environment.name]), Role.ADMIN, method="get")


def _modes(environment: Environment) -> list[str]:
    setup = Setup.of(environment)
    return [
        word
        for word, on in (("paused", setup.paused), ("noop", setup.noop), ("open to claims", setup.open_to_claims))
        if on
    ]


def _rollout_badge(row: Any) -> Cell:
    return Badge(UNTRIED if row.untried else row.rollout_state) if row.rollout_state else Cell("")


class EnvironmentList(ListPage):
    title = "Environments"
    section = "environments"
    intro = "A pin puts a host in one, or else the first rule that selects it. The rest are in default."
    queryset = summaries.environments()
    filters = EnvironmentFilters
    columns = [
        Column("Environment", lambda row: Link(row.name, reverse("environment", args=[row.name])), "name"),
        Column("Hosts", lambda row: row.host_count, "host_count"),
        Column("Revision", lambda row: Code(row.revision[:SHORT_ID]) if row.revision else "none", "revision"),
        Column("Rollout", _rollout_badge, "rollout_state"),
        Column("Mode", _modes),
        Column("Description", lambda row: Prose(row.description)),
    ]
    bulk_actions = [
        BulkAction("Pause", actions.pause, Role.OPERATOR),
        BulkAction("Unpause", actions.unpause, Role.OPERATOR),
        BulkAction("Delete", delete_environment, Role.ADMIN, "Delete these environments, with their history?"),
    ]
    new = NewLink("New environment", "environment-new", Role.ADMIN)

    def buttons(self, row: Environment) -> list[Button]:
        return [_edit(row)]


class EnvironmentEdit(EditPage):
    noun = "environment"
    section = "environments"
    queryset = Environment.objects.all()
    form_class = EnvironmentForm
    save_action = actions.save_environment
    action_arguments = (*SETTINGS, "variables", "readable_services")

    def back_url(self) -> str:
        return reverse("environment", args=[self.kwargs["name"]]) if self.kwargs else super().back_url()


class EnvironmentPage(ShowsFindings):
    template_name = "environments/environment.html"
    section = "environments"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        environment = get_object_or_404(summaries.environments(), name=kwargs["name"])
        self.title, setup = environment.name, Setup.of(environment)
        rollouts = list(environment.rollouts.all()[:ROWS_SHOWN])
        back = [buttons.roll_back(rollouts[0])] if len(rollouts) > 1 else []
        findings = Finding.objects.open().filter(
            environment=environment.name, kind__regex=r"^(rollout|environment|template|run)\."
        )
        of_runs_last = Case(When(kind__startswith="run.", then=1), default=0)
        return super().get_context_data(
            environment=environment,
            setup=setup,
            modes=_modes(environment),
            offered=[buttons.pause(setup), buttons.run_all(environment), *back, _edit(environment)],
            findings=findings.order_by(of_runs_last, "severity", "kind", "host")[:5],
            all_findings=f"{reverse('findings')}?environment={environment.name}",
            rollouts=rollouts,
            verdict=verdicts.verdict_on(rollouts[0]) if rollouts else None,
            revisions=_by_revision(environment),
            chart=run_chart(environment=[environment.name]),
            drift=summaries.drift(run__environment=environment.name)[:ROWS_SHOWN],
            secrets=[(each, buttons.of_secret(each)) for each in Secret.current_in(environment)],
            service_lists=environment.service_lists.order_by("source", "service", "tag")[:ROWS_SHOWN],
            rules=environment.rules.all()[:ROWS_SHOWN],
        )


def _by_revision(environment: Environment) -> list[tuple[str, list[tuple[str, int]]]]:
    hosts = summaries.configured_hosts().filter(host__environment=environment)
    states: dict[str, Counter[str]] = {}
    tallies = hosts.annotate(revision=F("last_revision")).values_list("revision", "run_state").annotate(Count("pk"))
    for revision, state, count in tallies.order_by():
        states.setdefault((revision or "")[:SHORT_ID], Counter())[state] += count
    return [(revision, sorted(counts.items())) for revision, counts in sorted(states.items())]


class RolloutList(ListPage):
    title = "Rollouts"
    section = "rollouts"
    intro = "Each revision, or change of variables, that an environment was given."
    queryset = Rollout.objects.select_related("environment")
    filters = RolloutFilters
    columns = [
        Column("Revision", lambda row: Link(row.short_revision, row.get_absolute_url()), "revision"),
        Column("Environment", lambda row: row.environment.name, "environment__name"),
        Column("State", lambda row: Badge(row.shown_state), "state"),
        Column("When", lambda row: row.created_at, "created_at"),
        Column("By", lambda row: row.created_by, "created_by"),
        Column("Message", lambda row: Prose(row.message)),
    ]
    empty, empty_command = "Nothing has been pushed.", PUSH_COMMAND


class RolloutPage(LivePage):
    template_name = "environments/rollout.html"
    section = "rollouts"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        rollout = get_object_or_404(Rollout, pk=kwargs["pk"])
        self.title = f"Revision {rollout}"
        against = self.request.GET.get("against", "")
        other = get_object_or_404(Rollout, pk=against) if against.isdecimal() else rollout.previous()
        promoting = Button("Promote…", reverse("rollout-promote", args=[rollout.pk]), Role.ADMIN, method="get")
        is_halted = rollout.state == Rollout.State.HALTED
        back = [] if rollout.returns_to_id or rollout.only_secrets_changed() else [buttons.roll_back(rollout)]
        mending = [*back, buttons.resume_rollout(rollout)] if is_halted else []
        before = other.variables if other else {}
        admissions = checks.with_shown_outcome(rollout).select_related("host")
        passed_last = Case(When(shown=Admission.Outcome.PASSED, then=1), default=0)
        batches = admissions.values("batch", "shown").annotate(count=Count("pk")).order_by("-batch", "shown")
        admitted = sum(each["count"] for each in batches)
        listed = list(
            admissions.annotate(run=failed_run()).order_by("-harm", passed_last, "-batch", "id")[:HOSTS_SHOWN]
        )
        others = Rollout.objects.exclude(pk=rollout.pk).select_related("environment")
        return super().get_context_data(
            rollout=rollout,
            verdict=verdicts.verdict_on(rollout),
            other=other,
            others=others[:ROWS_SHOWN],
            offered=[*mending, promoting],
            admissions=listed,
            first_failure=next((each for each in listed if each.run), None) if is_halted else None,
            batches=batches,
            admitted=admitted,
            unlisted=max(admitted - HOSTS_SHOWN, 0),
            variables=sorted(
                name
                for name in {**before, **rollout.variables}
                if differ(before.get(name), rollout.variables.get(name))
            ),
            secrets=rollout.secrets_changed_since(other),
            diffs=diffs.between(other.revision if other else None, rollout.revision)
            if self.actor.has(Role.OPERATOR)
            else None,
        )


class PromotePage(Page):
    template_name = "environments/promote.html"
    title = "Promote"
    section = "rollouts"
    role = Role.ADMIN
    intro = "It goes to one host first. Choose its own environment to go back to it there."

    @property
    def row(self) -> Rollout:
        return get_object_or_404(Rollout, pk=self.kwargs["pk"])

    def back_url(self) -> str:
        return self.row.get_absolute_url()

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        newest = Rollout.objects.aggregate(Max("pk"))["pk__max"]  # read first, like all that the warnings rest on
        warnings = self._warnings()
        chosen = {"environment": self.request.POST.get("environment")}
        form = PromoteForm(initial={"newest": newest, "warned": digest(warnings), **chosen})
        return super().get_context_data(
            form=kwargs.get("form") or form, submit="Roll out", warnings=warnings, changed=kwargs.get("changed")
        )

    def _warnings(self) -> list[str]:
        return against_promoting(self.row.revision.rollouts.all())

    def _what_changed(self, environment: Environment, newest: int | None, warned: str) -> str:
        if newest and environment.rollouts.filter(pk__gt=newest).exists():
            return replaced(environment)
        return (
            "This revision has fared otherwise since you opened this page."
            if warned and warned != digest(self._warnings())
            else ""
        )

    def post(self, request: HttpRequest, pk: int) -> HttpResponse:
        form = PromoteForm(request.POST)
        try:
            if form.is_valid():
                with writing():
                    if changed := self._what_changed(**form.cleaned_data):
                        return self.render_to_response(self.get_context_data(changed=changed), status=409)
                    return redirect(
                        promote(form.cleaned_data["environment"], self.row.revision_id, actor=self.actor)[0]
                    )
        except (ValidationError, Refusal) as error:
            show_on(form, error)
        return self.render_to_response(self.get_context_data(form=form), status=400)


class RuleList(ListPage):
    title = "Rules"
    section = "rules"
    intro = "An unpinned host goes where the first rule that selects it says. Its page tells why."
    queryset = Rule.objects.select_related("environment")
    filters = RuleFilters
    columns = [
        Column("Position", lambda rule: rule.position, "position"),
        Column(
            "Environment", lambda rule: Link(str(rule.environment), reverse("environment", args=[rule.environment]))
        ),
        Column("Host name", lambda rule: rule.name or "any", "name"),
        Column("Labels", lambda rule: rule.labels),
        Column("Facts", lambda rule: rule.facts),
        Column("Description", lambda rule: Prose(rule.description)),
    ]
    bulk_actions = [BulkAction("Delete", actions.delete_rule, Role.ADMIN, "Delete these rules? Hosts move at once.")]
    new = NewLink("New rule", "rule-new", Role.ADMIN)
    empty = "No rules, so every host that is not pinned is in default."

    def buttons(self, row: Rule) -> list[Button]:
        return [Button("Edit", reverse("rule-edit", args=[row.pk]), Role.ADMIN, method="get")]


class RuleEdit(ShowsMatches):
    noun = "rule"
    section = "rules"
    intro = "It selects the unpinned hosts that match everything you fill in. They move, and run, at once."
    queryset = Rule.objects.all()
    form_class = RuleForm
    save_action = actions.save_rule
    matching_fields = ("environment", "name", "labels", "facts", "position")

    def matches(self, row: Rule) -> tuple[bool, list[object]]:
        if not (row.name or row.labels or row.facts):
            return False, ["Name a host, a label or a fact to see what it selects."]
        selected, moving, missed = membership.try_rule(row)
        return bool(selected), [
            matched("Hosts that it selects", selected, "It selects no host now."),
            Stake("Hosts that move", moving),
            *(Stake(f"Hosts that match, but {why}", hosts) for why, hosts in missed.items()),
        ]
