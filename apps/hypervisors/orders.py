"""Orders to hypervisors: giving them, and putting them in the words of the protocol."""

from uuid import UUID

import msgspec
from django.utils import timezone
from msgspec.structs import replace

from apps.core import clocks
from apps.core.changes import for_each_under_lock, touch
from apps.core.models import Restore
from apps.hypervisors import canary_image
from apps.hypervisors.models import Attempt, Hypervisor, Instance, Order, SchedulerSettings
from apps.hypervisors.models.hypervisors import ORDERS_TOPIC
from apps.hypervisors.scheduler.evidence.records import TestBuild
from trimtab_agent.shared import guests

RETRY = 15.0


def give(hypervisor_id: int, guest: UUID, wish: str, *, force: bool = False) -> None:
    """Replaces the guest's last order. The change index serves as the step, since it never repeats."""
    step = touch(f"{ORDERS_TOPIC}{hypervisor_id}")
    Order.objects.bulk_create(
        [Order(hypervisor_id=hypervisor_id, guest=guest, step=step, wish=wish, force=force, given_at=timezone.now())],
        update_conflicts=True,
        update_fields=["step", "wish", "force", "given_at", "given", "not_before", "error"],
        unique_fields=["hypervisor", "guest"],
    )


def withdraw(hypervisor_id: int, guest: UUID) -> None:
    Order.objects.filter(hypervisor=hypervisor_id, guest=guest).delete()
    touch(f"{ORDERS_TOPIC}{hypervisor_id}")


def postpone(order: Order, error: str) -> None:
    order.error, order.not_before = error, clocks.uptime() + RETRY
    order.save()
    touch(f"{ORDERS_TOPIC}{order.hypervisor_id}")


def send_again() -> None:
    """The error stays on show until a try succeeds."""

    def send(order: Order) -> None:
        order.step, order.not_before = touch(f"{ORDERS_TOPIC}{order.hypervisor_id}"), None
        order.save()

    due = Order.objects.filter(not_before__lte=clocks.uptime())
    if restore := Restore.holding():  # a new step would make the backup's orders look as if asked for since
        due = due.filter(step__gt=restore.index)
    for_each_under_lock(due, send)


def as_sent(host_id: int) -> tuple[UUID | None, tuple[guests.GuestOrder, ...]]:
    """The one agent that may have them, and the orders."""
    agent = Hypervisor.objects.in_fleet().filter(pk=host_id).values_list("agent", flat=True).first()
    due = Order.objects.filter(hypervisor=host_id, not_before=None)
    rows = list(due)
    if rows and (restore := Restore.holding()):  # only what someone has asked for since, and that loses nothing
        rows = list(due.filter(step__gt=restore.index, wish__in=[guests.START, guests.STOP, guests.REBOOT]))
    builds = Attempt.objects.filter(pk__in=[row.guest for row in rows if row.wish == guests.BUILD])
    specs = {
        each.pk: _spec(each.instance) if each.instance else _test_spec(each)
        for each in builds.select_related("instance__image", "test_image")
    }
    return agent, tuple(_as_sent(row, specs.get(row.guest)) for row in rows)


def _as_sent(order: Order, spec: guests.GuestSpec | None) -> guests.GuestOrder:
    if order.wish == guests.CANARY:
        spec, seconds = canary_image.spec(str(order.guest)), SchedulerSettings.current().canary_timeout
        return guests.GuestOrder(order.guest, order.step, order.wish, spec, seconds=seconds)
    return guests.GuestOrder(order.guest, order.step, order.wish, spec, order.force)


def _test_spec(attempt: Attempt) -> guests.GuestSpec:
    """A canary's size, so that it fits anywhere. Of a tenant's request it has only the network or bridge."""
    spec = replace(canary_image.spec(str(attempt.pk)), name="test-build")
    if link := msgspec.convert(attempt.test_spec, TestBuild).link:
        kind, _, name = link.partition(" ")
        spec = replace(spec, **{kind: name})
    if image := attempt.test_image:
        spec = replace(
            spec, image=guests.BaseImage(image.sha256, image.format, image.size), disk_gb=image.least_disk_gb
        )
    return spec


def _spec(instance: Instance) -> guests.GuestSpec:
    image = instance.image
    assert image is not None  # an image cannot be deleted while an instance uses it
    return guests.GuestSpec(
        instance.name,
        str(instance.pk),
        guests.BaseImage(image.sha256, image.format, image.size),
        instance.vcpus,
        instance.memory_mb,
        instance.disk_gb,
        instance.network,
        instance.bridge,
        tuple(instance.ssh_keys),
        instance.user_data,
    )
