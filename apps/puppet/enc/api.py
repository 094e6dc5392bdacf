from typing import cast

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.access.models import PuppetJob
from apps.agents.models import Environment
from apps.core.actor import Actor, Role
from apps.core.rest.views import Editable, KnownFieldsOnly, RowSerializer
from apps.puppet.enc import actions
from apps.puppet.enc.classifier import answer_for
from apps.puppet.enc.filters import ClassSetFilters
from apps.puppet.models import ClassSet
from apps.puppet.permissions import require_job
from trimtab_agent.shared.text import HOST_NAME


class ClassSetSerializer(RowSerializer):
    environment = serializers.SlugRelatedField(
        slug_field="name", queryset=Environment.objects.all(), allow_null=True, required=False
    )
    classes = serializers.JSONField(required=False, help_text="A list of names, or each name with its parameters.")
    parameters = serializers.DictField(required=False, help_text="Top-scope variables.")

    class Meta:
        model = ClassSet
        fields = ["id", "environment", "host", "classes", "parameters"]


class ClassSetViewSet(Editable):
    """The Puppet classes and parameters of an environment, or of one host."""

    role = Role.ADMIN
    deployer_methods = ("GET", "POST", "PATCH", "DELETE")
    queryset = ClassSet.objects.all()
    serializer_class = ClassSetSerializer
    filterset_class = ClassSetFilters
    ordering_fields = ["host"]
    save_action = actions.save_class_set
    delete_action = actions.delete_class_set

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        return super().filter_queryset(ClassSet.objects.visible_to(self.actor))


class AnswerSerializer(serializers.Serializer):
    environment = serializers.CharField(required=False, help_text="Left out unless a pin or rule gives one.")
    classes = serializers.DictField(child=serializers.DictField())
    parameters = serializers.DictField()


class CacheUseSerializer(KnownFieldsOnly):
    answered_at = serializers.DateTimeField()
    uses = serializers.IntegerField(min_value=1, max_value=10**9)
    was_current = serializers.BooleanField(help_text="Whether the answer is still the same.")


class EncViewSet(viewsets.ViewSet):
    role = ""  # its token has none
    lookup_field = "certname"
    lookup_value_regex = HOST_NAME

    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        require_job(cast(Actor, request.auth), PuppetJob.ENC)

    @extend_schema(responses=AnswerSerializer)
    def retrieve(self, request: Request, certname: str) -> Response:
        """What `trimtab-agent enc` prints. 404 if nothing classifies the node."""
        return Response(answer_for(certname))

    @extend_schema(request=CacheUseSerializer, responses={204: None})
    @action(detail=True, methods=["post"], url_path="cache-uses")
    def cache_uses(self, request: Request, certname: str) -> Response:
        """`trimtab-agent enc` says here, after an outage, how often it gave an old answer."""
        told = CacheUseSerializer(data=request.data)
        told.is_valid(raise_exception=True)
        actions.note_cache_use(certname, **told.validated_data, actor=cast(Actor, request.auth))
        return Response(status=204)
