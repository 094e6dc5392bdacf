from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.agents.api import HostSerializer
from apps.agents.models import Host
from apps.core.rest.views import Acting, ReasonSerializer
from apps.maintenance import actions


class MaintenanceWishSerializer(ReasonSerializer):
    until = serializers.DateTimeField(required=False)
    seconds = serializers.IntegerField(required=False, min_value=1, max_value=int(actions.LONGEST.total_seconds()))

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if seconds := attrs.pop("seconds", None):
            if "until" in attrs:
                raise serializers.ValidationError({"until": "Give either until or seconds, not both."})
            attrs["until"] = timezone.now() + timedelta(seconds=seconds)
        elif "until" not in attrs:
            raise serializers.ValidationError({"until": "A maintenance needs an end. Give either until or seconds."})
        return attrs


class HostMaintenanceViewSet(Acting, viewsets.GenericViewSet):
    queryset = Host.objects.in_service()
    lookup_field = "name"
    serializer_class = HostSerializer
    performs = {"maintenance": actions.set_maintenance, "end_maintenance": actions.end_maintenance}

    def get_queryset(self) -> QuerySet[Host]:
        return self.queryset.with_status()

    @extend_schema(request=MaintenanceWishSerializer)
    @action(detail=True, methods=["post"])
    def maintenance(self, request: Request, name: str) -> Response:
        """Take it out of discovery and placement, and hold its runs and alerts. Another call moves the end."""
        actions.set_maintenance(self.get_object(), actor=self.actor, **self.validated(MaintenanceWishSerializer))
        return Response(self.get_serializer(self.get_object()).data)

    @extend_schema(request=None, responses={204: None})
    @maintenance.mapping.delete
    def end_maintenance(self, request: Request, name: str) -> Response:
        """Put it back in service now. A run follows, and what is still wrong alerts."""
        actions.end_maintenance(self.get_object(), actor=self.actor)
        return Response(status=204)
