"""The findings on lists that do not follow the catalog. Each is one finding, however many hosts read the list."""

from dataclasses import dataclass, replace

from django.urls import reverse

from apps.core.changes import writing
from apps.core.pages.cells import page_button
from apps.environments.models import ServiceList
from apps.environments.observations import short_subject
from apps.findings.actions import changes_in, report
from apps.findings.kinds import Kind
from apps.findings.models import Finding, hosts_in_maintenance
from apps.findings.observations import Cause, Deliberate, Observation, Place, facts
from apps.services.external.models import ExternalService
from apps.services.models import CatalogService
from trimtab_agent.shared.addresses import join_address
from trimtab_agent.shared.text import quoted

SCOPE = "service-lists"
SHOWN = 10
State = ServiceList.State


@dataclass(frozen=True)
class _KnownCause(Cause):
    """Another finding's, whose group is the key."""

    @property
    def group(self) -> str:
        return self.key


def report_findings() -> None:
    if changes_in(SCOPE, _observed()):
        with writing():
            report(SCOPE, _observed(), _how_it_ended)


def _observed() -> list[Observation]:
    rows = ServiceList.objects.exclude(state=State.FOLLOWING).select_related("environment").order_by("pk")
    words = {State.UNSEEN.value: _unseen, State.EMPTIED.value: _emptied, State.BLIND.value: _blind}
    return [words[row.state](row) for row in rows]


def _how_it_ended(finding: Finding) -> str:
    rows = ServiceList.objects.filter(environment__name=finding.environment).select_related("environment")
    is_read = any(_subject(row) == finding.subject and (row.instances or not row.allow_empty) for row in rows)
    return "" if is_read else Deliberate("No host's template needs its instances any more.")


def _subject(row: ServiceList) -> str:
    return short_subject(str(row) if row.source == row.environment.name.lower() else f"{row} in {row.environment}")


def _place(row: ServiceList) -> Place:
    hosts = row.present_readers().values_list("host__name", flat=True)
    return Place(environment=row.environment.name, spans=sorted(hosts))


def _what(row: ServiceList) -> str:
    return quoted(row.service) + (f" with the tag {quoted(row.tag)}" if row.tag else "")


def _why_down(row: ServiceList) -> Cause:
    """That of the service's own finding, so that both make one alert."""
    down = Finding.objects.open().filter(kind=Kind.SERVICE_DOWN, subject__iexact=row.service).first()
    return _KnownCause(down.group, down.group_title) if down else Cause(f"health of {row.service}")


def _kept(row: ServiceList) -> dict[str, object]:
    addresses = [join_address(each["address"], each["port"]) for each in row.instances[:SHOWN]]
    more = len(row.instances) - SHOWN
    return facts({"Kept in the files": ", ".join(addresses) + (f" and {more} more" if more > 0 else "")})


def _emptied(row: ServiceList) -> Observation:
    emptied = Observation(
        Kind.TEMPLATE_HELD,
        _place(row),
        _subject(row),
        cause=f"No instance of {_what(row)} passes in {row.source}, so the templates of {row.environment} "
        "keep the last ones that did.",
        remedy="Mend an instance, or start another. If an empty list is right, add allow_empty=true to services().",
        shared_cause=_why_down(row),
        actions=[page_button("Open services", reverse("services"))],
        evidence=_kept(row),
    )
    if not (hosts := {each["host"] for each in row.instances}) <= hosts_in_maintenance():
        return emptied
    return replace(  # it then concerns those hosts, so their maintenance holds its alerts
        emptied,
        place=Place(environment=row.environment.name, spans=sorted(hosts)),
        cause=f"The last instances of {_what(row)} in {row.source} are in maintenance, and the templates of "
        f"{row.environment} keep them.",
        remedy="Start another instance, or end the maintenance.",
    )


def _blind(row: ServiceList) -> Observation:
    return Observation(
        Kind.TEMPLATE_HELD,
        _place(row),
        _subject(row),
        cause=f"Trimtab is blind and cannot trust its catalog, so the templates of {row.environment} "
        f"keep the instances of {_what(row)} that they had.",
        remedy="The system page says why it is blind. Once it can see, the templates follow by themselves.",
        shared_cause=Cause("blind templates", "Templates stand still while Trimtab is blind"),
        actions=[page_button("Open system", reverse("system"))],
        evidence=_kept(row),
    )


def _unseen(row: ServiceList) -> Observation:
    listed = CatalogService.objects.filter(name_key=row.service, withdrawn=False)
    places = sorted(set(listed.values_list("node__host__environment__name", flat=True)))
    remedy = (
        "Start one, or check the name and the tag. If an empty list is right, add allow_empty=true to services(). "
        "If it makes a file invalid, give the loop an {% else %}."
    )
    if places and row.source not in map(str.lower, places):
        remedy = (
            f'To read those in {places[0]}, add environment="{places[0]}" to services(), and have an admin add '
            f"{quoted(f'{places[0]}/{row.service}')} to the readable services of {row.environment}."
        )
    external = ExternalService.objects.filter(name_key=row.service, node__host=None).select_related("node")
    if kept_out := next((each for each in external if each.environment.lower() != row.source), None):
        remedy += (
            f' To count the external node {kept_out.node}, give it the node meta environment = "{row.source}", '
            "and register both it and the service with a token that may deploy there."
        )
    return Observation(
        Kind.TEMPLATE_EMPTY,
        _place(row),
        _subject(row),
        cause=f"No instance of {_what(row)} has passed in {row.source} yet, so the templates of {row.environment} "
        "were given an empty list.",
        remedy=remedy,
        shared_cause=_why_down(row),
        actions=[page_button("Open services", reverse("services"))],
        evidence=facts({"Listed in": ", ".join(places[:SHOWN])}),
    )
