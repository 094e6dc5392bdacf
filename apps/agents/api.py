from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.access.api import IssuedSerializer, IssuedViewSet
from apps.agents import actions
from apps.agents.filters import AgentFilters, HostFilters, JoinTokenFilters
from apps.agents.models import Agent, Contender, Environment, Host, HostStatus, JoinToken
from apps.core.actor import Role
from apps.core.rest.views import Readable, RowSerializer, labels_field


class MaintenanceSerializer(serializers.Serializer):
    since = serializers.DateTimeField()
    until = serializers.DateTimeField()
    reason = serializers.CharField()
    by = serializers.CharField(help_text="Who began it, or last changed it.")


class HostSerializer(RowSerializer):
    environment = serializers.SlugRelatedField(
        slug_field="name",
        queryset=Environment.objects.all(),
        allow_null=True,
        help_text="Setting it pins the host, and null unpins it.",
    )
    labels = labels_field()
    aliases = serializers.ListField(
        child=serializers.CharField(), source="alias_names", required=False, help_text="Its other names."
    )
    status = serializers.ChoiceField(HostStatus.choices, read_only=True)
    maintenance = MaintenanceSerializer(read_only=True, allow_null=True)

    class Meta:
        model = Host
        fields = ["name", "environment", "pinned", "labels", "aliases", "status", "maintenance", "address", "joined_at"]
        read_only_fields = ["pinned"]


class HostViewSet(mixins.UpdateModelMixin, Readable):
    """The machines of the fleet."""

    queryset = Host.objects.in_service().prefetch_related("aliases")
    lookup_field = "name"
    deployer_methods = ("PATCH",)
    serializer_class = HostSerializer
    filterset_class = HostFilters
    ordering_fields = ["name", "status", "joined_at"]
    performs = {"revoke": actions.revoke_host, "retire": actions.retire_host}

    def get_queryset(self) -> QuerySet[Host]:
        return self.queryset.with_status()

    def perform_update(self, serializer: serializers.BaseSerializer) -> None:
        host = serializer.instance = self.get_object()
        host.labels = serializer.validated_data.get("labels", host.labels)
        pin = serializer.validated_data.get("environment", host.environment if host.pinned else None)
        actions.save_host(host, actor=self.actor, pin=pin, aliases=serializer.validated_data.get("alias_names"))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def revoke(self, request: Request, name: str) -> Response:
        """Stop trusting its agent. The host stays, and its services are no longer served as passing."""
        actions.revoke_host(self.get_object(), actor=self.actor)
        return self.retrieve(request)

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def retire(self, request: Request, name: str) -> Response:
        """Take it out of the fleet, with its services, and free its name."""
        actions.retire_host(self.get_object(), actor=self.actor)
        return Response(status=204)


class AgentSerializer(RowSerializer):
    host = serializers.CharField(source="host.name")
    state = serializers.CharField()
    behind = serializers.BooleanField(source="is_behind", help_text="Whether it is older than the server.")

    class Meta:
        model = Agent
        fields = ["id", "host", "kind", "name", "state", "version", "behind", "last_seen", "enrolled_at"]


class AgentViewSet(Readable):
    """What reports on each host."""

    queryset = Agent.objects.filter(revoked_at=None).select_related("host")
    serializer_class = AgentSerializer
    filterset_class = AgentFilters
    ordering_fields = ["last_seen", "enrolled_at"]


class ContenderSerializer(RowSerializer):
    host = serializers.CharField(source="host.name")

    class Meta:
        model = Contender
        fields = ["id", "host", "agent_id", "address", "clash", "first_asked", "last_asked", "approved_by"]


class ContenderViewSet(Readable):
    """Machines that ask to be a host which another holds."""

    queryset = Contender.objects.exclude(clash="").select_related("host")
    deployer_methods = ("GET", "POST")
    serializer_class = ContenderSerializer
    ordering_fields = ["first_asked"]
    performs = {"approve": actions.approve_takeover}

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        if not self.actor.has(Role.VIEWER):
            queryset = queryset.filter(host__environment__name__in=self.actor.deploys)
        return super().filter_queryset(queryset)

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, pk: str) -> Response:
        """Let it take the host over. The present agent is locked out."""
        actions.approve_takeover(self.get_object(), actor=self.actor)
        return Response(status=204)


class JoinTokenSerializer(IssuedSerializer):
    environment = serializers.CharField(
        required=False, allow_null=True, help_text="Pins hosts that join with it. It is made if it does not exist."
    )
    labels = labels_field()
    state = serializers.CharField(read_only=True)
    secret = serializers.CharField(read_only=True, allow_null=True, help_text="Given once, when the token is made.")

    class Meta:
        model = JoinToken
        fields = [
            *("id", "secret", "description", "environment", "name", "labels", "hypervisor", "state"),
            *("max_uses", "uses", "expires_at", "created_at", "created_by", "owner", "lapse"),
        ]


class JoinTokenViewSet(IssuedViewSet):
    """Secrets that let agents join. By default one lets in one host, within a day. DELETE revokes it."""

    role = Role.ADMIN
    http_method_names = ["get", "post", "delete", "head", "options"]
    deployer_methods = ("POST", "DELETE")
    queryset = JoinToken.objects.select_related("environment", "owner")
    serializer_class = JoinTokenSerializer
    filterset_class = JoinTokenFilters
    ordering_fields = ["created_at", "expires_at"]
    save_action = actions.create_join_token
    delete_action = actions.revoke_join_token
    action_arguments = ("environment",)
