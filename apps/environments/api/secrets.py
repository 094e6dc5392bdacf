from typing import Any

from django.db.models import QuerySet
from django.http import Http404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from apps.agents.models import Environment
from apps.core.actor import Role
from apps.core.filters import searching
from apps.core.rest.views import Deletable, KnownFieldsOnly, RowSerializer
from apps.environments.actions.secrets import delete_secret, set_secret
from apps.environments.models import Secret


class SecretSerializer(RowSerializer):
    class Meta:
        model = Secret
        fields = ["key", "created_at", "updated_at", "updated_by"]


class SetSecretSerializer(SecretSerializer):
    rollout = serializers.IntegerField(
        allow_null=True,
        read_only=True,
        help_text="The one that carries it. Null if the latest revision does not read it.",
    )
    held_back = serializers.BooleanField(
        read_only=True, help_text="Hosts keep an earlier value, and no rollout carries this one."
    )
    outcome = serializers.CharField(read_only=True, help_text="What follows for the hosts, in words.")

    class Meta(SecretSerializer.Meta):
        fields = [*SecretSerializer.Meta.fields, "rollout", "held_back", "outcome"]


class SecretValueSerializer(KnownFieldsOnly):
    value = serializers.CharField(trim_whitespace=False, write_only=True, help_text="Kept exactly as it is sent.")


class SecretViewSet(Deletable):
    """What an environment's templates read as secrets.KEY. Nothing reads a value back."""

    queryset = Secret.objects.none()
    lookup_field = "key"
    http_method_names = ["get", "put", "delete", "head", "options"]
    deployer_methods = ("GET", "PUT", "DELETE", "OPTIONS")
    deploying = ("update", "destroy")
    serializer_class = SecretSerializer
    filterset_class = searching("key")
    ordering_fields = ["key", "updated_at"]
    delete_action = delete_secret

    def environment(self) -> Environment:
        if not self.actor.has(Role.VIEWER):
            self.actor.require_deploy(self.kwargs["name"])
        return get_object_or_404(Environment, name=self.kwargs["name"])

    def get_queryset(self) -> QuerySet:
        return Secret.current_in(self.environment()) if "name" in self.kwargs else self.queryset

    def get_object(self) -> Secret:
        environment = self.environment()
        try:
            return super().get_object()
        except Http404:
            raise Http404(f"{environment} has no secret of that key. It may have been deleted.") from None

    @extend_schema(request=SecretValueSerializer, responses={201: SetSecretSerializer, 200: SetSecretSerializer})
    def update(self, request: Request, name: str, key: str) -> Response:
        """Set it, and roll it out if the latest revision reads it. 201 means that the key is new."""
        self.actor.require_deploy(name)
        environment, value = self.environment(), self.validated(SecretValueSerializer)["value"]
        outcome = set_secret(environment, key, value, actor=self.actor)
        secret, rollout, is_new, held_back_by = outcome
        shown: dict[str, Any] = {**SecretSerializer(secret).data, "rollout": rollout and rollout.pk}
        shown |= {"held_back": held_back_by is not None, "outcome": str(outcome)}
        return Response(shown, status=201 if is_new else 200)
