from typing import Any

from django.db.models import QuerySet
from rest_framework import serializers

from apps.core.rest.views import Editable, Listable, RowSerializer
from apps.openstack import actions, tallies
from apps.openstack.filters import CloudFilters, ComputeHostFilters
from apps.openstack.models import Cloud, ComputeHost


class CloudSerializer(RowSerializer):
    application_credential_secret = serializers.CharField(write_only=True)
    coverage = serializers.CharField(source="current_coverage", read_only=True)
    hypervisors = serializers.SerializerMethodField()

    class Meta:
        model = Cloud
        fields = [
            *("name", "auth_url", "application_credential_id", actions.SECRET, "region", "interface", "ca_certificate"),
            *("polled_at", "coverage", "gap", "progress", "hypervisors", "capacity"),
        ]

    def get_hypervisors(self, cloud: Cloud) -> dict[str, int]:
        return tallies.of(cloud)


class FailedBuildSerializer(serializers.Serializer):
    at = serializers.DateTimeField()
    server = serializers.CharField()
    name = serializers.CharField()
    project = serializers.CharField()
    image = serializers.CharField()
    blame = serializers.CharField(help_text="host, image, request, delete or unclear.")
    booted_on = serializers.CharField()
    fault = serializers.CharField()


class ComputeHostSerializer(serializers.Serializer):
    cloud = serializers.CharField()
    name = serializers.CharField()
    host = serializers.CharField(allow_null=True)
    zone = serializers.CharField()
    state = serializers.CharField(source="current_state")
    enabled = serializers.BooleanField()
    verdict = serializers.CharField(source="current_verdict")
    probable = serializers.BooleanField()
    failed_builds = serializers.IntegerField()
    failures = FailedBuildSerializer(many=True)
    last_success = serializers.DateTimeField(allow_null=True)


class CloudViewSet(Editable):
    """The OpenStack clouds that the worker polls. The credential's secret can be written but never read."""

    queryset = Cloud.objects.all()
    serializer_class = CloudSerializer
    filterset_class = CloudFilters
    lookup_field = "name"
    ordering_fields = ["name"]
    save_action = actions.save_cloud
    delete_action = actions.delete_cloud
    action_arguments = (actions.SECRET,)

    def paginate_queryset(self, queryset: Any) -> Any:
        page = super().paginate_queryset(queryset)
        tallies.count(page or ())
        return page


class ComputeHostViewSet(Listable):
    """The hypervisors of the watched clouds, each with Nova's estimated penalty and the builds behind it."""

    serializer_class = ComputeHostSerializer
    filterset_class = ComputeHostFilters
    ordering_fields = ["name", "failed_builds"]

    def get_queryset(self) -> QuerySet:
        return ComputeHost.objects.as_seen_now()
