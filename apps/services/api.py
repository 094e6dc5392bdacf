from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action, api_view
from rest_framework.request import Request
from rest_framework.response import Response

from apps.agents.api import MaintenanceSerializer
from apps.agents.models import Host
from apps.core.actor import Actor
from apps.core.rest.views import Deletable, Readable, RowSerializer
from apps.services import actions
from apps.services.filters import CheckChangeFilters, RulingFilters, ServiceFilters
from apps.services.models import CheckChange, Ruling, Service
from apps.services.serializers import NamedPortSerializer, TaggedAddressSerializer


class CheckSerializer(serializers.Serializer):
    id = serializers.CharField()
    name = serializers.CharField()
    type = serializers.CharField()
    status = serializers.CharField()
    output = serializers.CharField()


class ServiceSerializer(RowSerializer):
    key = serializers.IntegerField(source="pk", help_text="Names this service in URLs, where its ID may not fit.")
    host = serializers.CharField(source="host.name")
    id = serializers.CharField(source="service_id")
    address = serializers.CharField(source="report.service.address")
    port = serializers.IntegerField(source="report.service.port")
    tags = serializers.ListField(source="report.service.tags", child=serializers.CharField())
    meta = serializers.DictField(source="report.service.meta", child=serializers.CharField())
    tagged_addresses = serializers.DictField(source="report.service.tagged_addresses", child=TaggedAddressSerializer())
    ports = NamedPortSerializer(source="report.service.ports", many=True)
    checks = CheckSerializer(source="report.checks", many=True)
    maintenance = MaintenanceSerializer(source="host.maintenance", allow_null=True, help_text="That of its host.")

    class Meta:
        model = Service
        fields = [
            *("key", "host", "id", "name", "status", "sync", "reason", "sync_since"),
            *("file", "address", "port", "tags", "meta", "tagged_addresses", "ports", "checks", "maintenance"),
        ]


class RulingSerializer(RowSerializer):
    host = serializers.CharField(source="host.name")

    class Meta:
        model = Ruling
        fields = ["id", "host", "name", "decision", "decided_by", "decided_at"]


class ServiceViewSet(Readable):
    """Every service that an agent reports, listed in the catalog or not. `sync` says which, and `reason` why."""

    queryset = Service.objects.in_fleet()
    lookup_url_kwarg = "key"
    serializer_class = ServiceSerializer
    filterset_class = ServiceFilters
    ordering_fields = ["name", "status", "sync", "sync_since"]
    performs = {"approve": actions.approve, "evict": actions.evict}

    @extend_schema(request=None, responses=RulingSerializer)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, key: str) -> Response:
        """Let its host list this name, whatever the token."""
        return Response(RulingSerializer(actions.approve(self.get_object(), actor=self.actor)).data)

    @extend_schema(request=None, responses=RulingSerializer)
    @action(detail=True, methods=["post"])
    def evict(self, request: Request, key: str) -> Response:
        """Refuse this name on its host, from any source, until the ruling is deleted."""
        return Response(RulingSerializer(actions.evict(self.get_object(), actor=self.actor)).data)


class RulingViewSet(Deletable):
    """Approvals and evictions. DELETE lifts one."""

    queryset = Ruling.objects.select_related("host")
    serializer_class = RulingSerializer
    filterset_class = RulingFilters
    ordering_fields = ["decided_at"]
    delete_action = actions.lift


class CheckChangeSerializer(RowSerializer):
    host = serializers.CharField(source="host.name")

    class Meta:
        model = CheckChange
        fields = ["id", "at", "host", "service_id", "check_id", "previous", "status", "output"]


class CheckChangeViewSet(Readable):
    """Each change of a check's status, newest first."""

    queryset = CheckChange.objects.select_related("host")
    serializer_class = CheckChangeSerializer
    filterset_class = CheckChangeFilters
    ordering_fields = ["at"]


@extend_schema(request=None, responses={202: None})
@api_view(["POST"])
def sync_host(request: Request, name: str) -> Response:
    """Have the host's agent read its service files again and report in full."""
    assert isinstance(request.auth, Actor)
    actions.sync_now(get_object_or_404(Host.objects.in_service(), name=name), actor=request.auth)
    return Response(status=202)
