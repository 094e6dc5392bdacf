from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.alerts import actions
from apps.alerts.filters import DeliveryFilters, RouteFilters
from apps.alerts.models import Delivery, Route
from apps.core.rest.views import Editable, Readable, RowSerializer
from apps.findings.kinds import Kind


class RouteSerializer(RowSerializer):
    recipients = serializers.ListField(child=serializers.EmailField(), min_length=1)
    environments = serializers.ListField(child=serializers.CharField(), required=False)
    kinds = serializers.ListField(child=serializers.ChoiceField(Kind.choices), required=False)

    class Meta:
        model = Route
        fields = [
            *("id", "name", "recipients", "environments", "kinds", "severity"),
            *("repeat_seconds", "enabled", "from_settings"),
        ]


class DeliverySerializer(RowSerializer):
    route = serializers.CharField(source="route.name", allow_null=True, read_only=True)
    recipients = serializers.ListField(child=serializers.EmailField(), read_only=True)

    class Meta:
        model = Delivery
        fields = [
            *("id", "route", "reason", "recipients", "subject", "text"),
            *("state", "attempts", "error", "created_at", "sent_at"),
        ]


class RouteViewSet(Editable):
    """Who is mailed about which findings."""

    queryset = Route.objects.all()
    serializer_class = RouteSerializer
    filterset_class = RouteFilters
    ordering_fields = ["name"]
    save_action = actions.save_route
    delete_action = actions.delete_route

    @extend_schema(request=None, responses={202: DeliverySerializer})
    @action(detail=True, methods=["post"])
    def test(self, request: Request, pk: str) -> Response:
        """Queue a test mail. Its delivery shows how it went."""
        delivery = actions.send_test_mail(self.get_object(), actor=self.actor)
        return Response(DeliverySerializer(delivery).data, status=202)


class DeliveryViewSet(Readable):
    """Every mail, sent or not, newest first."""

    queryset = Delivery.objects.select_related("route")
    serializer_class = DeliverySerializer
    filterset_class = DeliveryFilters
    ordering_fields = ["created_at"]
