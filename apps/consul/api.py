from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.consul import actions, coverage
from apps.consul.filters import ClusterFilters, NodeFilters
from apps.consul.models import Cluster, Node
from apps.core.actor import Role
from apps.core.rest.views import Editable, Listable, RowSerializer

_CONNECTION = ["url", "token", "agent_urls", "agent_port", "ca_certificate", "tls_server_name"]


class ConnectionSerializer(RowSerializer):
    token = serializers.CharField(write_only=True, required=False, allow_blank=True)
    agent_urls = serializers.ListField(child=serializers.CharField(), required=False)

    class Meta:
        model = Cluster
        fields = ["name", *_CONNECTION]
        extra_kwargs = {"name": {"required": False, "validators": []}}


class ClusterSerializer(ConnectionSerializer):
    has_token = serializers.SerializerMethodField()
    coverage = serializers.SerializerMethodField()
    unanswered = serializers.DictField(child=serializers.CharField(), read_only=True)

    class Meta:
        model = Cluster
        fields = ["name", *_CONNECTION, "has_token", "polled_at", "problem", "gap", "coverage", "unanswered"]

    def get_has_token(self, cluster: Cluster) -> bool:
        return bool(cluster.sealed_token)

    def get_coverage(self, cluster: Cluster) -> dict[str, int]:
        return coverage.counts(cluster)


class MissingRightSerializer(serializers.Serializer):
    right = serializers.CharField()
    rule = serializers.CharField()
    needed_for = serializers.CharField()


class AgentAnswerSerializer(serializers.Serializer):
    url = serializers.CharField()
    node = serializers.CharField()
    problem = serializers.CharField()


class TrialSerializer(serializers.Serializer):
    ok = serializers.BooleanField()
    problem = serializers.CharField()
    missing_rights = MissingRightSerializer(many=True)
    nodes = serializers.IntegerField()
    agents = AgentAnswerSerializer(many=True)
    agents_untried = serializers.IntegerField()


class ConsulNodeSerializer(serializers.Serializer):
    cluster = serializers.CharField()
    name = serializers.CharField()
    host = serializers.CharField(allow_null=True)
    state = serializers.CharField(source="member")
    address = serializers.CharField()
    url = serializers.CharField()
    coverage = serializers.CharField(source="seen")
    reason = serializers.CharField()


class ClusterViewSet(Editable):
    """The Consul clusters that the worker polls. The token can be written but never read."""

    queryset = Cluster.objects.all()
    serializer_class = ClusterSerializer
    filterset_class = ClusterFilters
    lookup_field = "name"
    ordering_fields = ["name"]
    save_action = actions.save_cluster
    delete_action = actions.delete_cluster
    action_arguments = ("token",)

    def paginate_queryset(self, queryset: Any) -> Any:
        page = super().paginate_queryset(queryset)
        coverage.count(page or ())
        return page

    @extend_schema(request=None, responses=TrialSerializer)
    @action(detail=True, methods=["post"])
    def test(self, request: Request, name: str) -> Response:
        """Try its addresses and token, and list the rights that the token lacks."""
        return Response(TrialSerializer(actions.try_connection(self.get_object(), actor=self.actor)).data)


class ConnectionTest(APIView):
    role = Role.ADMIN

    @extend_schema(request=ConnectionSerializer, responses=TrialSerializer)
    def post(self, request: Any) -> Response:
        """Try a cluster's addresses and token without saving them."""
        reader = ConnectionSerializer(data=request.data)
        reader.is_valid(raise_exception=True)
        values = dict(reader.validated_data)
        token = values.pop("token", "")
        return Response(
            TrialSerializer(actions.try_connection(Cluster(**values), actor=request.auth, token=token)).data
        )


class NodeViewSet(Listable):
    """The nodes of the watched clusters: whether each is observed, and why not."""

    serializer_class = ConsulNodeSerializer
    filterset_class = NodeFilters
    ordering_fields = ["name"]

    def get_queryset(self) -> QuerySet:
        return Node.objects.select_related("cluster", "agent__host").with_coverage()

    def paginate_queryset(self, queryset: Any) -> Any:
        page = super().paginate_queryset(queryset)
        coverage.explain(page or ())
        return page
