"""What the start and the end of a maintenance do to these hosts. The form shows the same."""

from collections.abc import Iterator, Sequence

from django.db.models import Exists, OuterRef

from apps.agents.models import Agent, Host
from apps.core.questions import Stake, at_stake, define
from apps.environments.models import HostConfig
from apps.findings.models import Finding
from apps.maintenance import actions, buttons, services
from apps.maintenance.limits import LIMITS
from apps.services.models import CatalogCheck, CatalogService


def already_in(host: Host) -> str:
    return f"{host} is in maintenance already. {host.maintenance}" if host.maintenance else ""


def not_in(host: Host) -> str:
    return "" if host.maintenance else f"{host} is not in maintenance."


def changed(host: Host) -> str:
    return not_in(host) or f"The maintenance of {host} is not as you saw it. {host.maintenance}"


define(actions.begin_usual, done=already_in)
define(actions.end_maintenance, mark=buttons.mark, changed=changed, done=not_in)


@at_stake(actions.set_maintenance, actions.begin_usual)
def what_stops(hosts: Sequence[Host]) -> Iterator[Stake]:
    yield Stake("Services that leave discovery there", services.served_on(hosts))
    yield Stake("Services that no other host serves", services.served_only_on(hosts))
    yield Stake("Hosts whose runs, templates and drift correction are held", _managed(hosts))


@at_stake(actions.set_maintenance, actions.begin_usual)
def what_goes_on(hosts: Sequence[Host]) -> Iterator[Stake]:
    agents = Agent.objects.filter(host__in=hosts, revoked_at=None)
    for kind, limit in LIMITS.items():
        yield Stake(f"Hosts where {limit.text}", agents.filter(kind=kind).values_list("host__name", flat=True))


@at_stake(actions.end_maintenance)
def what_returns(hosts: Sequence[Host]) -> Iterator[Stake]:
    critical = CatalogCheck.objects.filter(service=OuterRef("pk"), status="critical")
    failing = CatalogService.objects.filter(Exists(critical), node__host__in=hosts)
    yield Stake("Hosts that then run, which undoes changes by hand to what they manage", _managed(hosts))
    yield Stake("Services that are still critical", set(failing.values_list("service_id", flat=True)))
    yield Stake("Findings that are still open", Finding.objects.open().filter(host__in=[host.name for host in hosts]))


def _managed(hosts: Sequence[Host]) -> list[str]:
    return list(HostConfig.objects.filter(host__in=hosts, managed=True).values_list("host__name", flat=True))
