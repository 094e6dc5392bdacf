"""Test boots in their host's timeline."""

from collections.abc import Iterator

from apps.core.timeline.entries import EntryKind, Strand, Subject, Words
from apps.openstack.cures import cells
from apps.openstack.cures.models import TestBoot
from apps.openstack.models import ComputeHost


def strands(subject: Subject) -> Iterator[Strand]:
    computes = ComputeHost.objects.filter(agent__host__name__in=subject.hosts).select_related("cloud", "agent__host")
    for compute in () if subject.service else computes:
        yield _test_boots(compute)


def _test_boots(compute: ComputeHost) -> Strand:
    assert compute.agent
    host, url = compute.agent.host.name, compute.cloud.get_absolute_url()

    def describe(boot: TestBoot) -> Words:
        return Words(host, f"A test boot ended. {cells.summary(boot)}", url)

    ended = TestBoot.objects.filter(cloud=compute.cloud, host=compute.name, ended_at__isnull=False)
    return Strand(EntryKind.GUEST, ended.select_related("control", "control_of"), "ended_at", describe)
