"""The terms of the actions on hypervisors and instances, and the guests that other actions put at stake."""

from collections.abc import Iterator, Sequence

from apps.agents.actions import retire_host
from apps.agents.models import Host
from apps.core.questions import Stake, at_stake, define, stakes_of
from apps.hypervisors.actions import hypervisors, instances
from apps.hypervisors.images.actions import delete_image
from apps.hypervisors.models import Hypervisor, Image, Instance, Order
from apps.maintenance import actions as maintenance
from apps.maintenance.questions import already_in, not_in
from trimtab_agent.shared import guests

State, Goal = Instance.State, Instance.Goal

define(hypervisors.admit, done=lambda row: row.admitted and f"{row} is allowed already.")
define(hypervisors.cordon, done=lambda row: row.cordon and f"{row} is cordoned already ({row.cordon.rstrip('.')}).")
define(hypervisors.uncordon, done=lambda row: not row.cordon and f"{row} is not cordoned.")
define(hypervisors.begin_usual_maintenance, done=lambda row: already_in(row.host))
define(instances.reboot_instance, done=lambda row: row.state == State.REBOOTING and f"{row} is rebooting already.")
define(
    instances.stop_instance,
    done=lambda row: row.goal == Goal.STOPPED and row.state == State.STOPPING and f"{row} is stopping already.",
)
define(instances.delete_instance, done=lambda row: row.goal == Goal.DELETED and f"{row} is being deleted already.")


def _has_none_to_end(row: Hypervisor) -> str:
    return f"{row} is only cordoned. Press Uncordon." if row.cordon and not row.host.maintenance else not_in(row.host)


define(hypervisors.end_maintenance, done=_has_none_to_end)


def _is_off_already(row: Instance) -> str:
    if row.state == State.STOPPED and row.goal == Goal.STOPPED:  # otherwise it would start again with its host
        return f"{row} has stopped already."
    forced = Order.objects.filter(guest__in=row.attempts.values("pk"), wish=guests.STOP, force=True)
    return f"{row} is being powered off already." if forced.exists() else ""


define(instances.force_stop_instance, done=_is_off_already)


@at_stake(retire_host)
def _guests_on(hosts: Sequence[Host]) -> Iterator[Stake]:
    held = Instance.objects.kept().filter(hypervisor__in=[host.pk for host in hosts]).select_related("tenant")
    yield Stake(
        "Guests that keep running, but are lost until their host joins again", held.exclude(state=State.BUILDING)
    )


@at_stake(maintenance.set_maintenance, maintenance.begin_usual)
def _out_of_placement(hosts: Sequence[Host]) -> Iterator[Stake]:
    rows = Hypervisor.objects.in_fleet().filter(host__in=hosts)
    yield Stake("Hypervisors that get no new instances", rows)
    yield Stake("Guests that stay there", Instance.objects.kept().filter(hypervisor__in=rows).select_related("tenant"))


@at_stake(hypervisors.begin_usual_maintenance)
def _as_hosts_begin(rows: Sequence[Hypervisor]) -> list[Stake | str]:
    return stakes_of(maintenance.begin_usual, [row.host for row in rows])


@at_stake(hypervisors.end_maintenance)
def _as_hosts_end(rows: Sequence[Hypervisor]) -> list[Stake | str]:
    return stakes_of(maintenance.end_maintenance, [row.host for row in rows])


@at_stake(hypervisors.remove)
def _instances_on(rows: Sequence[Hypervisor]) -> Iterator[Stake]:
    held = Instance.objects.kept().filter(hypervisor__in=rows).select_related("tenant")
    yield Stake("Instances that must be deleted first", held)


@at_stake(instances.delete_instance)
def _disks(rows: Sequence[Instance]) -> Iterator[Stake]:
    placed = Instance.objects.filter(pk__in=[row.pk for row in rows]).select_related("tenant")
    yield Stake(
        "Guests that are destroyed, with their disks",
        placed.filter(hypervisor__isnull=False, hypervisor__host__retired_at=None),
    )
    yield Stake("Guests that remain on a retired host", placed.filter(hypervisor__host__retired_at__isnull=False))


@at_stake(delete_image)
def _users(images: Sequence[Image]) -> Iterator[Stake]:
    """Not of a published image, which a tenant can ask about, and other tenants use."""
    users = Instance.objects.kept().filter(image__in=[image for image in images if not image.is_published])
    yield Stake("Instances that must be deleted first", users.select_related("tenant"))
