"""The requests of a run. They have a random stream of their own, so every policy meets the same ones."""

from collections.abc import Iterator
from random import Random

from msgspec import Struct

from apps.hypervisors.scheduler.inputs import Job, Request, Resources
from apps.hypervisors.simulator.scenario import Abuse, Scenario

VM = Resources(vcpus=1, memory_mb=2048, disk_gb=20)


class Order(Struct):
    """Only `job` and `request` are shown to a policy."""

    job: Job
    request: Request
    image: int | None  # of the published ones
    abuse: Abuse | None = None


def host_name(number: int) -> str:
    return f"host-{number}"


def image_name(number: int) -> str:
    return f"image-{number}"


def make_orders(scenario: Scenario, seed: int) -> list[Order]:
    random, request = Random(f"workload {seed}"), Request(VM)
    orders, now = [], scenario.start
    for _ in range(scenario.requests):
        now += random.expovariate(1) * scenario.gap
        tenant, image = random.randrange(scenario.tenants), random.randrange(scenario.images)
        name = f"tenant-{tenant}/{image_name(image)}" if scenario.private else image_name(image)
        orders.append(Order(Job(f"tenant-{tenant}", name, not scenario.private, now), request, image))
    for stream, abuse in enumerate(scenario.abuse):
        orders += _abusive_orders(abuse, stream, scenario.images, now)
    return sorted(orders, key=lambda order: order.job.created)


def _abusive_orders(abuse: Abuse, stream: int, images: int, end: float) -> Iterator[Order]:
    request = Request(
        VM,
        labels={} if abuse.pin is None else {"name": host_name(abuse.pin)},
        preferred=frozenset(() if abuse.prefer is None else [host_name(abuse.prefer)]),
    )
    for number in range(abuse.count or int(end / abuse.every) + 1):
        tenant, now = f"account-{stream}-{number % abuse.accounts}", number * abuse.every
        if abuse.image == "published":
            image = number // abuse.accounts % images
            yield Order(Job(tenant, image_name(image), True, now), request, image, abuse)
        else:
            name = f"{tenant}/image-{number if abuse.image == 'fresh' else 0}"
            yield Order(Job(tenant, name, False, now), request, None, abuse)
