"""What a test boot will do, and what removing its credential leaves to be done."""

from collections.abc import Iterable, Iterator, Sequence

from apps.core.questions import Stake, at_stake, define
from apps.openstack.actions import delete_cloud
from apps.openstack.cures import actions
from apps.openstack.cures.models import BootCredential, TestBoot
from apps.openstack.models import Cloud, ComputeHost

define(actions.start_test_boot, done=actions.why_no_test_boot)
define(actions.give_up, done=lambda boot: boot.ended_at and "This test boot has ended.")


@at_stake(actions.start_test_boot)
def _what_is_booted(hosts: Sequence[ComputeHost]) -> Iterator[str]:
    for credential in BootCredential.objects.filter(cloud__in={host.cloud_id for host in hosts}):
        yield f"It has the image {credential.image}, the flavor {credential.flavor} and no network."
        yield "If it boots, Nova forgets the host's failed builds."
        if credential.image_in_doubt:
            yield "This image has failed on two hosts, and not booted since. If it fails here, Nova shuns this host."
            yield "One more server is then tried on a sidelined host, if there is one."
        else:
            yield (
                "If it fails, one more is tried on another host, to tell a broken host from a bad image. "
                "Nova shuns each host on which it fails."
            )


@at_stake(actions.give_up)
def _server_left(boots: Sequence[TestBoot]) -> Iterator[Stake]:
    yield Stake("Servers that may be left", boots)


@at_stake(delete_cloud)
def _cleaning_up(clouds: Sequence[Cloud]) -> Iterator[Stake]:
    unfinished = TestBoot.objects.unfinished().filter(cloud__in=clouds).values_list("host", flat=True)
    yield Stake("Hosts whose test servers Trimtab will still delete, with its copy of the boot credential", unfinished)


@at_stake(actions.delete_boot_credential)
def _cleaning_up_without(credentials: Sequence[BootCredential]) -> Iterable[Stake | str]:
    return _cleaning_up([each.cloud for each in credentials])
