from typing import cast

from django.db.models import QuerySet
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.access.authentication import BearerToken
from apps.core.actor import Actor
from apps.core.rest.views import Deletable, Listable, RowSerializer
from apps.puppet.models import Node, UnreadableReport
from apps.puppet.reports import receiving, unreadable
from apps.puppet.reports.authentication import TokenAsPassword
from apps.puppet.reports.filters import NodeFilters, UnreadableFilters


class Receiver(APIView):
    authentication_classes = [TokenAsPassword, BearerToken]
    role = ""  # a token for reports has none

    @extend_schema(request={"application/x-yaml": OpenApiTypes.BINARY}, responses={202: OpenApiTypes.OBJECT})
    def post(self, request: Request) -> Response:
        """For Puppet's `http` report processor. The body, of up to 32 MiB, is stored now and read soon after."""
        size = int(request.headers.get("Content-Length") or 0)
        receiving.receive(request._request.read, size, actor=cast(Actor, request.auth))
        return Response({"detail": "The report is stored, and waits to be read."}, status=202)


class NodeSerializer(RowSerializer):
    host = serializers.CharField(source="host.name")
    certname = serializers.CharField(source="agent.name")
    state = serializers.CharField(help_text="That of its last run, or silent.")
    environment = serializers.CharField(source="last_run.environment")
    noop = serializers.BooleanField(source="last_run.noop")
    counts = serializers.DictField(source="last_run.counts", child=serializers.IntegerField())
    pending_corrective = serializers.IntegerField(source="last_run.pending_corrective")
    summary = serializers.CharField(source="last_run.summary")
    last_seen = serializers.DateTimeField(source="agent.last_seen")

    class Meta:
        model = Node
        fields = [
            *("host", "certname", "state", "environment", "noop", "counts", "pending_corrective", "summary"),
            *("last_run", "last_seen"),
        ]


class NodeViewSet(Listable):
    """Each Puppet node, as its newest report left it."""

    serializer_class = NodeSerializer
    filterset_class = NodeFilters
    ordering_fields = ["state"]

    def get_queryset(self) -> QuerySet:
        return Node.objects.in_service().with_state().order_by("agent__host__name")


class UnreadableSerializer(RowSerializer):
    class Meta:
        model = UnreadableReport
        fields = ["id", "received_at", "node", "reason", "size", "sender", "has_body"]


class UnreadableViewSet(Deletable):
    """Posts from Puppet that gave no run, newest first."""

    queryset = UnreadableReport.objects.all()
    serializer_class = UnreadableSerializer
    filterset_class = UnreadableFilters
    ordering_fields = ["received_at", "size"]
    delete_action = unreadable.dismiss

    @extend_schema(responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    @action(detail=True)
    def body(self, request: Request, pk: str) -> HttpResponse:
        """As it was posted. It can hold secrets, so this is for operators."""
        post = self.get_object()
        headers = {"Content-Disposition": f'attachment; filename="report-{post.pk}.yaml"'}
        return HttpResponse(unreadable.body_of(post, actor=self.actor), "application/octet-stream", headers=headers)
