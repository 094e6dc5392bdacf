from typing import Any

import msgspec
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.agents.models import Host
from apps.core.actor import Actor, Role
from apps.core.rest.questions import Questioned
from apps.core.rest.versions import Versioned
from apps.core.rest.views import Listable, Readable, ReasonSerializer, RowSerializer
from apps.environments import summaries
from apps.environments.actions import environments as actions
from apps.environments.actions import pauses
from apps.environments.filters import FactFilters, RunFilters
from apps.environments.host_summary import summarise
from apps.environments.models import Fact, Run


class RunSerializer(RowSerializer):
    host = serializers.CharField(source="host.name")
    counts = serializers.DictField(child=serializers.IntegerField())
    error = serializers.SerializerMethodField()

    class Meta:
        model = Run
        fields = [
            *("id", "host", "source", "environment", "revision", "rollout", "state", "counts", "summary", "error"),
            *("warnings", "noop", "cached_since", "trigger", "resources", "finished_at", "seconds"),
        ]

    def get_error(self, run: Run) -> str:
        return run.error_for(self.context["request"].auth)


class WholeRunSerializer(RunSerializer):
    events = serializers.SerializerMethodField(help_text="Values and diffs are for operators.")
    logs = serializers.SerializerMethodField(help_text="Puppet's log. Null for a viewer.")

    class Meta(RunSerializer.Meta):
        fields = [*RunSerializer.Meta.fields, "events", "logs"]

    def get_events(self, run: Run) -> list[dict[str, Any]]:
        return run.events_for(self.context["request"].auth)

    def get_logs(self, run: Run) -> list[dict[str, Any]] | None:
        return run.logs_for(self.context["request"].auth)


class RunViewSet(Readable):
    """Each pass of an agent over its host's resources, newest first."""

    queryset = Run.objects.in_brief().select_related("host")
    filterset_class = RunFilters
    ordering_fields = ["finished_at", "state"]

    def get_serializer_class(self) -> type[RunSerializer]:
        return WholeRunSerializer if self.action == "retrieve" else RunSerializer


class FactSerializer(RowSerializer):
    host = serializers.CharField(source="host.name")

    class Meta:
        model = Fact
        fields = ["host", "name", "value"]


class FactViewSet(Listable):
    """Hosts' facts, one row for each value."""

    queryset = Fact.objects.filter(host__retired_at=None).select_related("host")
    serializer_class = FactSerializer
    filterset_class = FactFilters
    ordering_fields = ["name", "value"]


class DriftSerializer(serializers.Serializer):
    environment = serializers.CharField()
    type = serializers.CharField()
    path = serializers.CharField()
    times = serializers.IntegerField()
    hosts = serializers.IntegerField()
    last = serializers.DateTimeField()


class DriftViewSet(Listable):
    """The resources that runs had to put back in the last 7 days, the most often first."""

    serializer_class = DriftSerializer
    filter_backends = []

    def get_queryset(self) -> QuerySet:
        return summaries.drift()


class HostPauseSerializer(ReasonSerializer):
    seconds = serializers.IntegerField(default=pauses.USUAL_SECONDS, min_value=1, max_value=pauses.MOST_SECONDS)


class HostConfigViewSet(Versioned, Questioned):
    lookup_field, lookup_value_regex = "name", "[^/]+"
    deployer_methods = ("POST", "DELETE")

    performs = {
        "run": actions.run_host,
        "noop": actions.set_noop,
        "end_noop": actions.end_noop,
        "pause": pauses.pause_host,
        "resume": pauses.resume_host,
    }

    def subject(self) -> Host:
        host, actor = self._subject()
        if not actor.has(Role.VIEWER):
            actor.require_deploy(host.environment.name)
        return host

    def has_version(self) -> bool:
        return False

    def _subject(self) -> tuple[Host, Actor]:
        assert isinstance(self.request.auth, Actor)
        return get_object_or_404(Host.objects.in_service(), name=self.kwargs["name"]), self.request.auth

    @extend_schema(responses=OpenApiTypes.OBJECT)
    @action(detail=True)
    def configuration(self, request: Request, name: str) -> Response:
        """Why it is in its environment, what it claims, its revision, its pause, its facts, and what a move left."""
        return Response(msgspec.to_builtins(summarise(self._subject()[0])))

    @extend_schema(request=None, responses={202: None})
    @action(detail=True, methods=["post"])
    def run(self, request: Request, name: str) -> Response:
        """Have it run now."""
        host, actor = self._subject()
        actions.run_host(host, actor=actor)
        return Response(status=202)

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def noop(self, request: Request, name: str) -> Response:
        """Have it report what it would change, and change nothing."""
        host, actor = self._subject()
        actions.set_noop(host, True, actor=actor)
        return Response(status=204)

    @extend_schema(request=None, responses={204: None})
    @noop.mapping.delete
    def end_noop(self, request: Request, name: str) -> Response:
        """Let its runs change it again."""
        host, actor = self._subject()
        actions.end_noop(host, actor=actor)
        return Response(status=204)

    @extend_schema(request=HostPauseSerializer, responses={202: None})
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, name: str) -> Response:
        """Have its agent start no run, and report no drift, for some time."""
        host, actor = self._subject()
        wish = HostPauseSerializer(data=request.data)
        wish.is_valid(raise_exception=True)
        pauses.pause_host(host, actor=actor, **wish.validated_data)
        return Response(status=202)

    @extend_schema(request=None, responses={202: None})
    @pause.mapping.delete
    def resume(self, request: Request, name: str) -> Response:
        """End such a pause. A run follows."""
        host, actor = self._subject()
        pauses.resume_host(host, actor=actor)
        return Response(status=202)
