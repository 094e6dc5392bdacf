"""The terms of rulings, and the services that other actions put at stake."""

from collections.abc import Callable, Iterator, Sequence

from apps.agents import actions as agents
from apps.agents.models import Host
from apps.core.questions import Stake, at_stake, define
from apps.services import actions
from apps.services.external import actions as external
from apps.services.external.models import ExternalNode, ExternalService
from apps.services.models import Ruling, Service
from apps.services.observations import approval_mark, mark_of


def _renamed(service: Service) -> str:
    return f"{service} has another name now: {service.name}."


def _redefined(service: Service) -> str:
    return f"{service} has another name or definition than the one that you saw. Its name is now {service.name}."


def _ruled(decision: Ruling.Decision) -> Callable[[Service], object]:
    def done(service: Service) -> object:
        ruling = Ruling.objects.filter(host=service.host_id, name_key=service.name_key, decision=decision).first()
        if ruling and decision == Ruling.Decision.APPROVED and not ruling.approves(service):
            return ""
        return ruling and f"{ruling.decided_by} has {decision} {ruling} already."

    return done


define(actions.approve, mark=approval_mark, changed=_redefined, done=_ruled(Ruling.Decision.APPROVED))
define(actions.evict, mark=mark_of, changed=_renamed, done=_ruled(Ruling.Decision.EVICTED))
define(
    actions.lift, mark=lambda row: row.decision, changed=lambda row: f"{row.decided_by} has since {row.decision} {row}."
)


@at_stake(actions.approve)
def _definitions(services: Sequence[Service]) -> Iterator[Stake]:
    """The digest holds the answer to the rest of each definition too."""
    approved = actions.approved_with(services)
    yield Stake(
        "Definitions that are approved",
        (f"{each} at {each.endpoint} [{each.definition_digest[:16]}]" for each in approved),
    )


@at_stake(actions.evict)
def _namesakes(services: Sequence[Service]) -> Iterator[Stake]:
    names = {(each.host_id, each.name_key) for each in services}
    nearby = Service.objects.in_fleet().filter(host__in={host for host, _ in names})
    yield Stake("Services that are evicted", (each for each in nearby if (each.host_id, each.name_key) in names))


@at_stake(external.remove)
def _on_nodes(nodes: Sequence[ExternalNode]) -> Iterator[Stake]:
    rows = ExternalService.objects.filter(node__in=nodes).select_related("node")
    yield Stake("Services that leave the catalog", (row for row in rows if not row.node.host_id))
    yield Stake("Services that were left behind, and are forgotten", (row for row in rows if row.node.host_id))


@at_stake(agents.retire_host)
def _leaving(hosts: Sequence[Host]) -> Iterator[Stake]:
    yield Stake("Services that leave the catalog", Service.objects.in_fleet().filter(host__in=hosts))


@at_stake(agents.revoke_host)
def _no_longer_passing(hosts: Sequence[Host]) -> Iterator[Stake]:
    yield Stake("Services that are no longer served as passing", Service.objects.in_fleet().filter(host__in=hosts))
