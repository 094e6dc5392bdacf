from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.alerts import actions
from apps.alerts.filters import DeliveryFilters, RouteFilters
from apps.alerts.models import Bounce, Delivery, Route
from apps.core.rest.views import Editable, Readable, RowSerializer, labels_field
from apps.findings.api import KindField


class BounceSerializer(RowSerializer):
    class Meta:
        model = Bounce
        fields = ["address", "error"]


class RouteSerializer(RowSerializer):
    recipients = serializers.ListField(child=serializers.EmailField(), required=False)
    webhook_url = serializers.CharField(
        write_only=True, required=False, allow_blank=True, help_text="Never shown. Empty removes the webhook."
    )
    webhook_secret = serializers.CharField(
        required=False,
        allow_blank=True,
        allow_null=True,
        help_text="Empty has a new one made, as does a first URL without one. Only that answer shows it.",
    )
    routing_key = serializers.CharField(
        write_only=True, required=False, allow_blank=True, help_text="PagerDuty's Integration Key. Never shown."
    )
    has_routing_key = serializers.BooleanField(read_only=True)
    bounces = BounceSerializer(many=True, read_only=True, help_text="Addresses that the mail server last refused.")
    has_webhook = serializers.BooleanField(read_only=True)
    environments = serializers.ListField(child=serializers.CharField(), required=False)
    kinds = serializers.ListField(child=KindField(), required=False)
    services = serializers.ListField(child=serializers.CharField(), required=False)
    labels = labels_field()
    selectors = ("labels",)

    class Meta:
        model = Route
        fields = [
            *("id", "name", "recipients", "environments", "kinds", "labels", "services", "severity"),
            *("repeat_seconds", "ceiling", "enabled", "from_settings", "webhook_url", "webhook_secret", "has_webhook"),
            *("webhook_format", "routing_key", "has_routing_key", "bounces"),
        ]


class DeliverySerializer(RowSerializer):
    route = serializers.CharField(source="route.name", allow_null=True, read_only=True)
    recipients = serializers.ListField(child=serializers.EmailField(), read_only=True)

    class Meta:
        model = Delivery
        fields = [
            *("id", "route", "channel", "reason", "recipients", "subject", "text"),
            *("state", "attempts", "error", "created_at", "sent_at"),
        ]


class RouteViewSet(Editable):
    """Who is told of which findings."""

    queryset = Route.objects.prefetch_related("bounces")
    serializer_class = RouteSerializer
    filterset_class = RouteFilters
    ordering_fields = ["name"]
    save_action = actions.save_route
    action_arguments = ("webhook_url", "webhook_secret", "routing_key")
    delete_action = actions.delete_route

    @extend_schema(request=None, responses={202: DeliverySerializer(many=True)})
    @action(detail=True, methods=["post"], pagination_class=None, filter_backends=[])
    def test(self, request: Request, pk: str) -> Response:
        """Queue a test on each of the route's channels. The deliveries show how it went."""
        deliveries = actions.send_test(self.get_object(), actor=self.actor)
        return Response(DeliverySerializer(deliveries, many=True).data, status=202)


class DeliveryViewSet(Readable):
    """Every mail and webhook post, sent or not, newest first."""

    queryset = Delivery.objects.select_related("route")
    serializer_class = DeliverySerializer
    filterset_class = DeliveryFilters
    ordering_fields = ["created_at"]
