"""The form of a silence, which needs hosts as well as findings."""

from apps.agents.models import Host
from apps.core.actor import Role
from apps.core.pages.matches import ShowsMatches, matched
from apps.findings import actions
from apps.findings.briefs import open_briefs
from apps.findings.forms import SilenceForm
from apps.findings.models import Silence


class SilenceEdit(ShowsMatches):
    noun = "silence"
    section = "silences"
    role = Role.OPERATOR
    intro = "It covers the findings that match everything you fill in."
    queryset = Silence.objects.all()
    form_class = SilenceForm
    save_action = actions.save_silence
    matching_fields = ("host", "labels", "environment", "kind")

    def matches(self, row: Silence) -> tuple[bool, list[object]]:
        if not (row.host or row.labels or row.environment):
            return False, ["Name a host, a label or an environment to see what it matches."]
        places = Host.objects.in_service().values_list("name", "environment__name", "labels")
        hosts = [place[0] for place in places if row.covers_place(*place)]
        covered = sum(all(row.covers(each, host) for host in each.hosts) for each in open_briefs())
        said = matched("Hosts that it matches", hosts, "It matches no host now.")
        return bool(hosts or covered), [said, f"Open findings that it covers: {covered:,}."]
