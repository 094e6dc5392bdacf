from collections.abc import Iterator

from apps.agents.models import Host
from apps.core.actor import Role
from apps.core.extensions import Hooks, HostCard, LargeBody
from apps.puppet.enc.classifier import classification_of
from apps.puppet.models import ClassSet, Node


def _host_cards(host: Host) -> Iterator[HostCard]:
    if node := Node.objects.in_service().with_state().filter(agent__host=host).first():
        yield HostCard("runs", "puppet/host_runs.html", node)
        if ClassSet.objects.exists():
            yield HostCard("environment", "puppet/host_classes.html", classification_of(host.name))


hooks = Hooks(
    # Puppet never posts twice, so its reports wait behind no upload, and the view opens a finding for one too large.
    large_bodies=[LargeBody(r"\S+ /api/v1/puppet/reports/?", pool="puppet")],
    navigation=[("puppet", "Puppet", Role.VIEWER), ("class-sets", "Puppet classes", Role.ADMIN)],
    host_cards=_host_cards,
)
