from typing import Any

import msgspec
from django.db.models import QuerySet
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core.actor import Role
from apps.core.rest.views import KnownFieldsOnly, Readable, RowSerializer, labels_field
from apps.core.validators import validate_one_line
from apps.hypervisors import explanations, history, scheduling
from apps.hypervisors.actions import instances as actions
from apps.hypervisors.addresses import STATES as ADDRESS_STATES
from apps.hypervisors.filters import InstanceFilters
from apps.hypervisors.models import Console, Instance

KEY_HEADER = "Idempotency-Key"


def _optional(help_text: str = "", **options: Any) -> serializers.CharField:
    return serializers.CharField(required=False, allow_blank=True, help_text=help_text, **options)


class LaunchSerializer(KnownFieldsOnly):
    name = serializers.CharField()
    image = serializers.CharField()
    vcpus = serializers.IntegerField()
    memory_mb = serializers.IntegerField()
    disk_gb = serializers.IntegerField(required=False, allow_null=True, help_text="Default: the image's own size.")
    tenant = _optional('Default: the caller\'s, or "default".')
    network = _optional("A libvirt network. With neither this nor a bridge, the guest has no interface.")
    bridge = _optional()
    ssh_keys = serializers.ListField(child=serializers.CharField(), required=False)
    user_data = _optional("For cloud-init. It is never shown again.", trim_whitespace=False)
    environment = _optional("Only on hypervisors in this environment.")
    labels = labels_field()
    affinity = _optional("The tenant's instances that share this word go on one hypervisor.")
    anti_affinity = _optional("The tenant's instances that share this word go on different hypervisors.")
    idempotency_key = _optional(f"The same as the {KEY_HEADER} header.")


class DryRunSerializer(LaunchSerializer):
    name = _optional()
    host = _optional("Also answer why it would, or would not, go on this hypervisor.")


class InstanceSerializer(RowSerializer):
    tenant = serializers.CharField(source="tenant.name")
    image = serializers.CharField(source="image_name")
    state = serializers.ChoiceField(Instance.State.choices, source="shown_state")
    reason = serializers.CharField(source="shown_reason")
    host = serializers.CharField(source="hypervisor.name", allow_null=True)
    simulated = serializers.BooleanField(source="is_simulated")
    addresses = serializers.ListField(
        child=serializers.CharField(), source="shown_addresses.ips", help_text="Leased to its running guest."
    )
    address_state = serializers.ChoiceField(ADDRESS_STATES, source="shown_addresses.state")
    address_reason = serializers.CharField(source="shown_addresses.reason", help_text="Why it shows no address.")
    host_only = serializers.BooleanField(
        source="shown_addresses.host_only", help_text="Its addresses can be reached only from its hypervisor."
    )
    dns_name = serializers.CharField(allow_null=True)

    class Meta:
        model = Instance
        fields = [
            *("id", "name", "tenant", "image", "state", "state_since", "reason", "host", "simulated"),
            *("addresses", "address_state", "address_reason", "host_only", "dns_name"),
            *("vcpus", "memory_mb", "disk_gb", "network", "bridge", "ssh_keys"),
            *("environment", "labels", "affinity", "anti_affinity", "created_at", "created_by"),
        ]


class ForceSerializer(KnownFieldsOnly):
    force = serializers.BooleanField(default=False, help_text="Without asking the guest's system.")


class InstanceViewSet(Readable):
    """Virtual machines. A change is carried out after the answer: follow `state`, and `reason` when it stalls."""

    role = Role.TENANT
    queryset = Instance.objects.none()
    serializer_class = InstanceSerializer
    filterset_class = InstanceFilters
    delete_action = actions.delete_instance
    performs = {
        "start": actions.start_instance,
        "stop": actions.stop_instance,
        "force_stop": actions.force_stop_instance,
        "reboot": actions.reboot_instance,
    }
    ordering_fields = ["name", "state", "created_at"]

    def get_queryset(self) -> QuerySet[Instance]:
        if getattr(self, "swagger_fake_view", False):
            return self.queryset
        return Instance.objects.visible_to(self.actor)

    @extend_schema(
        request=LaunchSerializer,
        responses={201: InstanceSerializer, 200: InstanceSerializer},
        parameters=[OpenApiParameter(KEY_HEADER, str, OpenApiParameter.HEADER)],
    )
    def create(self, request: Request) -> Response:
        """With an idempotency key that was used before, answers 200 with the instance that it made."""
        values = self.validated(LaunchSerializer)
        key = self._key(values.pop("idempotency_key", ""))
        instance, is_new = actions.create_instance(actions.Launch(**values), actor=self.actor, key=key)
        return Response(InstanceSerializer(instance).data, status=201 if is_new else 200)

    def _key(self, in_body: str) -> str:
        keys = {key for key in (in_body, self.request.headers.get(KEY_HEADER)) if key}
        if len(keys) > 1:
            raise serializers.ValidationError({"idempotency_key": [f"This differs from the {KEY_HEADER} header."]})
        key = serializers.CharField(max_length=255, allow_blank=True, validators=[validate_one_line])
        try:
            return key.run_validation(keys.pop() if keys else "")
        except serializers.ValidationError as error:
            raise serializers.ValidationError({"idempotency_key": error.detail}) from None

    @extend_schema(responses={202: InstanceSerializer})
    def destroy(self, request: Request, pk: str) -> Response:
        """Delete it and its disk. It is `deleting` until its hypervisor confirms that, and then answers 404.

        If its host was retired, only the record goes, and `reason` says what remains.
        """
        return self._accepted(actions.delete_instance)

    @extend_schema(request=None, responses={202: InstanceSerializer})
    @action(detail=True, methods=["post"])
    def start(self, request: Request, pk: str) -> Response:
        """Start it, now and after every reboot of its host."""
        return self._accepted(actions.start_instance)

    @extend_schema(request=ForceSerializer, responses={202: InstanceSerializer})
    @action(detail=True, methods=["post"])
    def stop(self, request: Request, pk: str) -> Response:
        """Ask it to shut down, and power it off after a minute. It keeps its capacity."""
        return self._accepted(actions.stop_instance, **self.validated(ForceSerializer))

    @extend_schema(request=None, responses={202: InstanceSerializer})
    @action(detail=True, methods=["post"], url_path="force-stop")
    def force_stop(self, request: Request, pk: str) -> Response:
        """Power it off at once, as `stop` does with `force`, even while it is stopping."""
        return self._accepted(actions.force_stop_instance)

    @extend_schema(request=ForceSerializer, responses={202: InstanceSerializer})
    @action(detail=True, methods=["post"])
    def reboot(self, request: Request, pk: str) -> Response:
        """Ask it to reboot or, with `force`, reset it."""
        return self._accepted(actions.reboot_instance, **self.validated(ForceSerializer))

    def _accepted(self, change: Any, **arguments: Any) -> Response:
        instance = self.get_object()
        change(instance, actor=self.actor, **arguments)
        return Response(InstanceSerializer(instance).data, status=202)

    @extend_schema(responses={(200, "text/plain"): OpenApiTypes.STR})
    @action(detail=True)
    def console(self, request: Request, pk: str) -> HttpResponse:
        """The last 64 KiB of its serial log. That can hold secrets, so it is for its tenant and for operators."""
        instance = self.get_object()
        self.actor.require_owner(instance.tenant.name)
        return HttpResponse(Console.of(instance), "text/plain; charset=utf-8")

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force or self.action == "console")

    @extend_schema(responses=OpenApiTypes.OBJECT, filters=False)
    @action(detail=True)
    def decisions(self, request: Request, pk: str) -> Response:
        """Each attempt or refusal, oldest first, with the scores and the rejected hosts. They outlast the instance."""
        made = history.placements(get_object_or_404(self.get_queryset(), pk=pk), self.actor)
        return self.get_paginated_response(msgspec.to_builtins(self.paginate_queryset(made)))

    @extend_schema(request=DryRunSerializer, responses=OpenApiTypes.OBJECT)
    @action(detail=False, methods=["post"], url_path="dry-run")
    def dry_run(self, request: Request) -> Response:
        """Where would this go, and why not on `host`? It changes nothing, and refuses what a launch would."""
        values = self.validated(DryRunSerializer)
        host, key = values.pop("host", ""), self._key(values.pop("idempotency_key", ""))
        answer = scheduling.dry_run(actions.draft_instance(actions.Launch(**values), actor=self.actor, key=key), host)
        body = msgspec.to_builtins(answer)
        if answer.why_not:
            body["why_not"]["reason"] = explanations.answer(answer.why_not)
        return Response(body)
