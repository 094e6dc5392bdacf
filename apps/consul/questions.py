"""What removing a Consul cluster puts at stake."""

from collections.abc import Iterator, Sequence

from apps.consul.actions import delete_cluster
from apps.consul.models import Cluster, Node
from apps.core.questions import Stake, at_stake


@at_stake(delete_cluster)
def _nodes(clusters: Sequence[Cluster]) -> Iterator[Stake]:
    names = Node.objects.filter(cluster__in=clusters).values_list("name", flat=True)
    yield Stake("Nodes that are no longer watched", names)
