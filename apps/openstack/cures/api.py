from typing import cast

import django_filters
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.access.models import weighing
from apps.core.actor import Actor, Role
from apps.core.errors import Forbidden
from apps.core.filters import HistoryFilters, searching
from apps.core.rest.questions import Questioned
from apps.core.rest.views import Editable, Readable, RowSerializer
from apps.openstack.actions import SECRET
from apps.openstack.cures import actions, cells, verdicts
from apps.openstack.cures.models import BootCredential, TestBoot
from apps.openstack.models import Cloud, ComputeHost


class BootCredentialSerializer(RowSerializer):
    cloud = serializers.SlugRelatedField(slug_field="name", queryset=Cloud.objects.all())
    application_credential_secret = serializers.CharField(write_only=True)
    is_usable = serializers.BooleanField(read_only=True, help_text="False once the cloud's address or CA has changed.")

    class Meta:
        model = BootCredential
        fields = ["id", "cloud", "application_credential_id", SECRET, "image", "flavor", "is_usable"]


class BootCredentialViewSet(Editable):
    """What lets Trimtab boot test servers in a cloud. The secret can be written but never read."""

    role = Role.ADMIN
    queryset = BootCredential.objects.select_related("cloud")
    serializer_class = BootCredentialSerializer
    filterset_class = searching("cloud__name")
    ordering_fields = ["id"]
    save_action = actions.save_boot_credential
    delete_action = actions.delete_boot_credential
    action_arguments = (SECRET,)


class TestBootSerializer(serializers.ModelSerializer):
    cloud = serializers.CharField(source="cloud_name")
    server_name = serializers.CharField()
    summary = serializers.SerializerMethodField()

    class Meta:
        model = TestBoot
        fields = [
            *("id", "cloud", "host", "state", "outcome", "summary", "problem", "server_name", "server_id"),
            *("image", "flavor", "control_of", "requested_by", "requested_at", "ended_at"),
        ]

    def get_summary(self, boot: TestBoot) -> str:
        return cells.summary(boot)


class TestBootFilters(HistoryFilters):
    time_field = "requested_at"
    search_fields = ("host", "server_id")
    cloud = django_filters.CharFilter("cloud_name")
    host = django_filters.CharFilter()


class TestBootViewSet(Readable):
    """Test boots, newest first. Once its state is `done`, Nova has said that its server is gone."""

    queryset = TestBoot.objects.select_related("control", "control_of")
    serializer_class = TestBootSerializer
    filterset_class = TestBootFilters
    ordering_fields = ["requested_at"]
    performs = {"give_up": actions.give_up}

    @extend_schema(request=None)
    @action(detail=True, methods=["post"], url_path="give-up")
    def give_up(self, request: Request, pk: str) -> Response:
        """Stop trying to delete a server that cannot be reached."""
        actions.give_up(boot := self.get_object(), actor=self.actor)
        return Response(self.get_serializer(boot).data)


class StartTestBootView(Questioned):
    role = Role.OPERATOR
    performs = {"create": actions.start_test_boot}

    def subject(self) -> ComputeHost:
        return get_object_or_404(ComputeHost, cloud__name=self.kwargs["name"], name=self.kwargs["host"])

    @extend_schema(request=None, responses={202: TestBootSerializer})
    def create(self, request: Request, name: str, host: str) -> Response:
        """Boot one tiny server on this host, and delete it. `host` is Nova's name for it."""
        boot = actions.start_test_boot(self.subject(), actor=cast(Actor, request.auth))
        return Response(TestBootSerializer(boot).data, status=202)


class ShunnedHostSerializer(serializers.Serializer):
    name = serializers.CharField()
    penalty = serializers.FloatField(help_text="Above 0, and at most 1.")
    due_for_trial = serializers.BooleanField()


class CloudVerdictsSerializer(serializers.Serializer):
    problem = serializers.CharField(help_text="Why there are none. Empty if they can be used.")
    valid_for = serializers.FloatField(help_text="Seconds.")
    hosts = ShunnedHostSerializer(many=True)


class VerdictsView(viewsets.ViewSet):
    role = ""  # its token has none

    @extend_schema(responses=CloudVerdictsSerializer)
    def retrieve(self, request: Request, name: str) -> Response:
        """The hosts that Nova's weigher should avoid."""
        actor = cast(Actor, request.auth)
        if actor.purpose != weighing(name) and not actor.has(Role.VIEWER):
            raise Forbidden('This needs the viewer role, or a token made with "weighs" and this cloud\'s name.')
        return Response(CloudVerdictsSerializer(verdicts.of(get_object_or_404(Cloud, name=name))).data)
