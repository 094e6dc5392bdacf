import json
from typing import Any
from uuid import UUID

import msgspec
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action, api_view
from rest_framework.request import Request
from rest_framework.response import Response

from apps.access.models import Tenant
from apps.core.actor import Actor, Role
from apps.core.questions import refusal
from apps.core.rest.versions import Versioned
from apps.core.rest.views import Deletable, ReasonSerializer, RowSerializer
from apps.hypervisors import dates, history, quotas, usage
from apps.hypervisors.actions import hypervisors as actions
from apps.hypervisors.filters import HypervisorFilters
from apps.hypervisors.models import Hypervisor, Order, SchedulerSettings
from apps.hypervisors.models.observed import UNKNOWN
from trimtab_agent.shared.guests import DELETE

SAMPLES_SHOWN = 500
_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class UsageSerializer(serializers.Serializer):
    used = serializers.IntegerField(help_text="By claims, guests that Trimtab did not create, and other data.")
    limit = serializers.IntegerField(help_text="With overcommit.")
    physical = serializers.IntegerField()


class HypervisorSerializer(RowSerializer):
    name = serializers.CharField()
    state = serializers.ChoiceField([*Hypervisor.State.values, UNKNOWN], source="shown_state")
    reason = serializers.CharField(source="shown_reason", help_text="Why it is not healthy.")
    environment = serializers.CharField(source="host.environment.name")
    labels = serializers.DictField(source="host.labels", child=serializers.CharField())
    simulated = serializers.BooleanField(source="is_simulated")
    vcpus = UsageSerializer(source="usage.vcpus")
    memory_mb = UsageSerializer(source="usage.memory_mb")
    disk_gb = UsageSerializer(source="usage.disk_gb")
    other_guests = serializers.JSONField(
        source="unclaimed", help_text="Those that no instance owns; strays are `ours`."
    )

    class Meta:
        model = Hypervisor
        fields = [
            *("name", "state", "state_since", "reason", "penalty", "environment", "labels", "driver", "simulated"),
            *("vcpus", "memory_mb", "disk_gb", "disk_free_gb", "pool", "networks", "bridges", "other_guests"),
            "reported_at",
        ]


def _with_times(value: Any, name: str = "") -> Any:
    """The policy counts in seconds, and the API gives times."""
    if isinstance(value, dict):
        shown = {key: _with_times(item, key) for key, item in value.items() if key != "date"}
        return shown | {"at": dates.moment(value["date"])} if "date" in value else shown
    if isinstance(value, list | tuple):
        return [_with_times(item) for item in value]
    return dates.expected(value) if value is not None and name in ("since", "until", "next_probe") else value


class HypervisorViewSet(Deletable):
    """Hosts that run guests. DELETE stops one that holds no instance from being a hypervisor."""

    queryset = Hypervisor.objects.in_fleet()
    lookup_field, lookup_url_kwarg = "host__name", "name"
    serializer_class = HypervisorSerializer
    filterset_class = HypervisorFilters
    ordering_fields = ["state", "penalty"]
    delete_action = actions.remove
    performs = {
        "probe": actions.probe,
        "clear": actions.clear,
        "admit": actions.admit,
        "maintenance": actions.cordon,
        "end_maintenance": actions.uncordon,
        "stray": actions.delete_stray,
    }

    def get_queryset(self) -> QuerySet[Hypervisor]:
        return Hypervisor.objects.known() if self.action == "admit" else Hypervisor.objects.in_fleet().for_showing()

    def subject(self) -> Hypervisor:
        hypervisor = self.get_object()
        deletions = Order.objects.filter(hypervisor=hypervisor, wish=DELETE)
        if self.action == "stray" and deletions.filter(guest=self.kwargs["guest"]).exists():
            raise refusal("That guest is being deleted already.")
        return hypervisor

    def get_serializer(self, *args: Any, **kwargs: Any) -> serializers.BaseSerializer:
        if args:
            usage.measure(args[0] if kwargs.get("many") else [args[0]])
        return super().get_serializer(*args, **kwargs)

    @extend_schema(responses=OpenApiTypes.OBJECT, filters=False)
    @action(detail=True)
    def evidence(self, request: Request, name: str) -> Response:
        """What stands against it, its next probe, and its penalty over time."""
        hypervisor = self.get_object()
        samples = hypervisor.samples.reverse()[:SAMPLES_SHOWN]
        past = [{"at": each.at, "score": each.score, "penalty": each.penalty} for each in samples]
        return Response(_with_times(msgspec.to_builtins(history.health_of(hypervisor))) | {"history": past[::-1]})

    @extend_schema(request=None, responses={202: None})
    @action(detail=True, methods=["post"])
    def probe(self, request: Request, name: str) -> Response:
        """Send it a canary now."""
        actions.probe(self.get_object(), actor=self.actor)
        return Response(status=202)

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def clear(self, request: Request, name: str) -> Response:
        """Forget all evidence against it."""
        actions.clear(self.get_object(), actor=self.actor)
        return Response(status=204)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def admit(self, request: Request, name: str) -> Response:
        """Let a host be a hypervisor although its join token did not."""
        actions.admit(self.get_object(), actor=self.actor)
        return self.retrieve(request)

    @extend_schema(request=ReasonSerializer)
    @action(detail=True, methods=["post"])
    def maintenance(self, request: Request, name: str) -> Response:
        """Cordon it: it gets no new instances, and those on it keep running. For planned work, use the host's route."""
        actions.cordon(self.get_object(), actor=self.actor, **self.validated(ReasonSerializer))
        return self.retrieve(request)

    @extend_schema(request=None, responses={204: None})
    @maintenance.mapping.delete
    def end_maintenance(self, request: Request, name: str) -> Response:
        """Lift its cordon. A maintenance of its host goes on."""
        actions.uncordon(self.get_object(), actor=self.actor)
        return Response(status=204)

    @extend_schema(responses={202: None}, parameters=[OpenApiParameter("guest", UUID, OpenApiParameter.PATH)])
    @action(detail=True, methods=["delete"], url_path=f"strays/(?P<guest>{_UUID})")
    def stray(self, request: Request, name: str, guest: str) -> Response:
        """Delete a guest that Trimtab made and no instance owns, with its disk."""
        actions.delete_stray(self.get_object(), UUID(guest), actor=self.actor)
        return Response(status=202)


@extend_schema(request=OpenApiTypes.OBJECT, responses=OpenApiTypes.OBJECT)
class SchedulerSettingsView(Versioned):
    """Every weight and threshold, in the form that `trimtab simulate --settings` reads."""

    def versioned_row(self) -> SchedulerSettings:
        return SchedulerSettings.row()

    def get(self, request: Request) -> Response:
        return Response(msgspec.to_builtins(SchedulerSettings.current()))

    def patch(self, request: Request) -> Response:
        assert isinstance(request.auth, Actor)
        actions.save_settings(json.dumps(request.data).encode(), actor=request.auth, over=SchedulerSettings.current())
        return self.get(request)


@extend_schema(request=None, responses={204: None})
@api_view(["POST"])
def clear_tenant(request: Request, name: str) -> Response:
    """Lift the quarantine of its images, and its throttle."""
    assert isinstance(request.auth, Actor)
    actions.clear_tenant(get_object_or_404(Tenant, name=name), actor=request.auth)
    return Response(status=204)


@extend_schema(responses=OpenApiTypes.OBJECT)
@api_view(["GET"])
def tenant_usage(request: Request, name: str) -> Response:
    """What its instances take, against its quotas."""
    assert isinstance(request.auth, Actor)
    if request.auth.tenant != name:
        request.auth.require(Role.VIEWER)
    allowances = quotas.allowances(get_object_or_404(Tenant, name=name))
    return Response({key: {"used": each.used, "limit": each.limit} for key, each in allowances.items()})


tenant_usage.cls.role = Role.TENANT  # type: ignore[attr-defined]
