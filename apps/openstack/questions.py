"""What removing a cloud puts at stake."""

from collections.abc import Iterator, Sequence

from apps.core.questions import Stake, at_stake
from apps.openstack.actions import delete_cloud
from apps.openstack.cures import questions  # noqa: F401  (only this module is found by name)
from apps.openstack.models import Cloud, ComputeHost


@at_stake(delete_cloud)
def _hypervisors(clouds: Sequence[Cloud]) -> Iterator[Stake | str]:
    names = ComputeHost.objects.filter(cloud__in=clouds).values_list("name", flat=True)
    yield Stake("Hypervisors that are no longer watched", names)
    yield "The builds that Trimtab has kept are deleted. Those of archived servers cannot be read again."
