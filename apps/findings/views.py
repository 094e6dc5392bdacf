from collections.abc import Sequence
from typing import Any

from django.db.models import Max, Model
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone

from apps.core import sight
from apps.core.actor import Role
from apps.core.pages.base import LivePage
from apps.core.pages.cells import Badge, Button, Link, Prose, host_link
from apps.core.pages.editing import EditPage
from apps.core.pages.lists import BulkAction, Column, ListPage, NewLink
from apps.findings import actions
from apps.findings.filters import FindingFilters, SilenceFilters
from apps.findings.forms import MuteForm
from apps.findings.models import Finding, FindingEvent, Quiet, Silence, hosts_in_maintenance
from apps.findings.timeline import changes_before

HISTORY_LENGTH = 50
_ALL_WELL = "Nothing is wrong. A finding opens here within seconds of a fault."
_CANNOT_TELL = "Cannot tell. No finding is open, but Trimtab would not notice a fault now."


def _state(finding: Finding, in_maintenance: bool) -> Badge:
    if finding.resolution:
        return Badge("ended")
    if in_maintenance:
        return Badge("maintenance")
    if finding.is_open and finding.is_muted:
        return Badge("muted")
    return Badge("acknowledged" if finding.is_open and finding.acknowledged_at else finding.state)


def _buttons(finding: Finding) -> list[Button]:
    def url(route: str) -> str:
        return reverse(route, args=[finding.pk])

    acknowledge = Button("Acknowledge", url("api:finding-acknowledge"), Role.OPERATOR).about(finding.occurrences)
    unmute = Button("Unmute", url("api:finding-unmute"), Role.OPERATOR).about(finding.mute_mark)
    return [
        *([acknowledge] if finding.is_open and not finding.acknowledged_at else []),
        unmute if finding.is_muted else Button("Mute…", url("finding-mute"), Role.OPERATOR, method="get"),
    ]


class ShowsFindings(LivePage):
    """A page that is drawn again at the first poll after any finding has changed, whatever that costs."""

    def news(self) -> object:
        # Each change in a finding's life is an event. New evidence or a new remedy only moves its time.
        return (
            sight.why_blind(),
            FindingEvent.objects.aggregate(Max("pk")),
            Finding.objects.aggregate(Max("described_at")),
        )


class FindingList(ShowsFindings, ListPage):
    title = "Findings"
    section = "findings"
    intro = "Each way in which the fleet differs from what was asked for."
    queryset = Finding.objects.all()
    filters = FindingFilters
    default_filters = {"state": Finding.State.OPEN}
    columns = [
        Column("Severity", lambda finding: Badge(finding.severity), "severity"),
        Column("Finding", lambda finding: Link(finding.get_kind_display(), finding.get_absolute_url()), "kind"),
        Column("Subject", lambda finding: finding.subject, "subject"),
        Column("Host", lambda finding: host_link(finding.host), "host"),
        Column("Cause", lambda finding: Prose(finding.cause)),
        Column("Opened", lambda finding: finding.opened_at, "opened_at"),
        Column("State", lambda finding: _state(finding, finding.in_maintenance), "state"),
    ]
    bulk_actions = [
        BulkAction("Acknowledge", actions.acknowledge, Role.OPERATOR),
        BulkAction("Mute for an hour", actions.mute_for_an_hour, Role.OPERATOR),
    ]

    def prepare(self, rows: Sequence[Any]) -> None:
        maintained = hosts_in_maintenance()
        for row in rows:
            row.in_maintenance = row.is_in_maintenance(maintained)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        self.empty = _CANNOT_TELL if sight.why_blind() else _ALL_WELL
        return super().get_context_data(**kwargs)


class FindingPage(ShowsFindings):
    template_name = "findings/finding.html"
    section = "findings"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        finding = get_object_or_404(Finding, pk=kwargs["pk"])
        self.title = str(finding)
        rows = [{**row, "differs": len(set(row["values"])) > 1} for row in finding.evidence.get("rows", ())]
        quiet = Quiet.at(timezone.now())
        is_quiet = finding.is_quiet(quiet)
        silences = [each for each in quiet.silences if any(each.covers(finding, host) for host in finding.hosts)]
        return super().get_context_data(
            finding=finding,
            state=_state(finding, finding.is_in_maintenance(quiet.maintained)),
            offered=_buttons(finding),
            evidence_rows=rows,
            extra=finding.details_for(self.actor),
            changes=changes_before(finding, self.actor),
            events=finding.events.all()[:HISTORY_LENGTH],
            same_cause=Finding.objects.open().filter(group=finding.group).exclude(pk=finding.pk).count(),
            silences=silences if is_quiet else [],
            waits_for_maintenance=is_quiet and not quiet.maintained.isdisjoint(finding.hosts),
        )


class FindingMute(EditPage):
    title = "Mute"
    section = "findings"
    role = Role.OPERATOR
    intro = "It stays open and on show. The mute also covers it if it clears and comes back."
    queryset = Finding.objects.all()
    form_class = MuteForm
    save_action = actions.mute
    action_arguments = ("until",)

    def back_url(self) -> str:
        return self.row.get_absolute_url()

    def saved(self, row: Model) -> HttpResponse:
        return redirect(self.back_url())


class SilenceList(ListPage):
    title = "Silences"
    section = "silences"
    intro = "Planned quiet. Matching findings still open and show, but send no alerts."
    queryset = Silence.objects.all()
    filters = SilenceFilters
    columns = [
        Column("Covers", str, "host"),
        Column("State", lambda silence: Badge(silence.state)),
        Column("Starts", lambda silence: silence.starts_at, "starts_at"),
        Column("Ends", lambda silence: silence.ends_at, "ends_at"),
        Column("Reason", lambda silence: Prose(silence.reason)),
        Column("By", lambda silence: silence.created_by, "created_by"),
    ]
    bulk_actions = [BulkAction("Delete", actions.delete_silence, Role.OPERATOR, "Delete these silences?")]
    new = NewLink("New silence", "silence-new", Role.OPERATOR)
    empty = "No silences."
    empty_hint = "Set one before planned work on a host, a label or an environment."
    hint_role = Role.OPERATOR

    def buttons(self, row: Silence) -> list[Button]:
        return [Button("Edit", reverse("silence-edit", args=[row.pk]), Role.OPERATOR, method="get")]
