from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.core.actor import Role
from apps.monitoring import metrics
from apps.monitoring.status import read_system


class SystemDatabaseSerializer(serializers.Serializer):
    engine = serializers.ChoiceField(["sqlite", "postgresql"])
    version = serializers.CharField()
    size_bytes = serializers.IntegerField()
    change_index = serializers.IntegerField()


class SystemProcessSerializer(serializers.Serializer):
    name = serializers.CharField()
    up = serializers.BooleanField()
    last_pulse_at = serializers.DateTimeField(allow_null=True)


class SystemQueueSerializer(SystemProcessSerializer):
    age_seconds = serializers.FloatField(allow_null=True)
    waiting = serializers.IntegerField(allow_null=True)
    oldest_waiting_since = serializers.DateTimeField(allow_null=True)


class SystemSyncSerializer(serializers.Serializer):
    agents_behind = serializers.IntegerField()
    lag_seconds = serializers.FloatField()


class SystemDeliveriesSerializer(serializers.Serializer):
    channel = serializers.CharField()
    pending = serializers.IntegerField()
    sent = serializers.IntegerField()
    failed = serializers.IntegerField()


class SystemDeadmanSerializer(serializers.Serializer):
    state = serializers.ChoiceField(["off", "pending", "active", "withheld", "failed"])
    answered_at = serializers.DateTimeField(allow_null=True)
    error = serializers.CharField(allow_blank=True)


class SystemSerializer(serializers.Serializer):
    version = serializers.CharField()
    cannot_tell = serializers.CharField(allow_blank=True, help_text="Why a new fault would go unnoticed, if it would.")
    database = SystemDatabaseSerializer()
    broker = serializers.ChoiceField(["folder", "redis"])
    processes = SystemProcessSerializer(many=True)
    queues = SystemQueueSerializer(many=True)
    sync = SystemSyncSerializer()
    deliveries = SystemDeliveriesSerializer(many=True)
    alerting_problem = serializers.CharField(allow_blank=True)
    deadman = SystemDeadmanSerializer()
    restore_held = serializers.BooleanField()


class SystemView(APIView):
    role = Role.VIEWER

    @extend_schema(responses=SystemSerializer)
    def get(self, request: Request) -> Response:
        """The state of the server itself."""
        return Response(SystemSerializer(read_system()).data)


class _WhateverIsAccepted(DefaultContentNegotiation):
    """Scrapers ask for text formats. A refusal is JSON all the same."""

    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type


class MetricsView(APIView):
    role = Role.VIEWER
    content_negotiation_class = _WhateverIsAccepted

    @extend_schema(exclude=True)
    def get(self, request: Request) -> HttpResponse:
        return HttpResponse(metrics.exposition(), metrics.CONTENT_TYPE)
