from apps.consul.api import ClusterViewSet
from apps.consul.models import Cluster
from apps.core.rest.sections import UNUSABLE, Section


class Clusters(Section):
    key = "consul_clusters"
    viewset = ClusterViewSet
    queryset = Cluster.objects.all()
    secrets = {"token": lambda cluster: UNUSABLE if cluster.token_is_lost else cluster.sealed_token}


SECTIONS = [Clusters]
