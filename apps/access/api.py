from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response

from apps.access import actions, ownership
from apps.access.filters import PolicyFilters, TenantFilters, TokenFilters, UserFilters
from apps.access.models import LONGEST_PASSWORD, Policy, Tenant, Token, User
from apps.core.actor import Role
from apps.core.rest.views import Editable, KnownFieldsOnly, RowSerializer


class TenantSerializer(RowSerializer):
    networks = serializers.ListField(child=serializers.CharField(), required=False)
    bridges = serializers.ListField(child=serializers.CharField(), required=False)

    class Meta:
        model = Tenant
        fields = [
            *("name", "description", "max_instances", "max_vcpus", "max_memory_mb", "max_disk_gb", "max_image_gb"),
            *("networks", "bridges"),
        ]


class TenantViewSet(Editable):
    """Owners of instances and private images. A quota of null is no limit. A member reads only its own tenant."""

    role = Role.TENANT
    queryset = Tenant.objects.none()
    lookup_field = "name"
    serializer_class = TenantSerializer
    filterset_class = TenantFilters
    ordering_fields = ["name"]
    save_action = actions.save_tenant
    delete_action = actions.delete_tenant

    def get_queryset(self) -> QuerySet[Tenant]:
        return self.queryset if getattr(self, "swagger_fake_view", False) else Tenant.objects.visible_to(self.actor)

    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        if request.method not in SAFE_METHODS:
            self.actor.require(Role.ADMIN)  # before validation, which would tell a member which names are taken


def _tenant_field() -> serializers.SlugRelatedField:
    return serializers.SlugRelatedField(
        slug_field="name",
        required=False,
        allow_null=True,
        queryset=Tenant.objects.all(),
        error_messages={"does_not_exist": "There is no tenant named {value}."},
    )


class UserSerializer(RowSerializer):
    tenant = _tenant_field()
    password = serializers.CharField(
        write_only=True, required=False, trim_whitespace=False, max_length=LONGEST_PASSWORD
    )

    class Meta:
        model = User
        fields = ["username", "email", "role", "tenant", "source", "is_active", "password", "last_login", "created_at"]
        read_only_fields = ["last_login"]


class UserViewSet(Editable):
    """People who log in to the console."""

    role = Role.ADMIN
    queryset = User.objects.select_related("tenant")
    lookup_field = "username"
    serializer_class = UserSerializer
    filterset_class = UserFilters
    ordering_fields = ["username", "last_login"]
    save_action = actions.save_user
    delete_action = actions.delete_user
    action_arguments = ("password",)

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def unblock(self, request: Request, username: str) -> Response:
        """Forget the user's failed logins, so that the next one is not throttled."""
        actions.unblock_user(self.get_object(), actor=self.actor)
        return Response(status=204)


class PolicySerializer(RowSerializer):
    class Meta:
        model = Policy
        fields = ["id", "name", "description", "rules"]
        extra_kwargs = {"rules": {"trim_whitespace": False}}  # or errors would name the wrong line


class PolicyViewSet(Editable):
    """Consul-style rules, which tokens carry."""

    role = Role.ADMIN
    queryset = Policy.objects.all()
    lookup_field = "name"
    lookup_value_regex = "[^/]+(?:/[^/]+)?"  # a name may hold one slash
    serializer_class = PolicySerializer
    filterset_class = PolicyFilters
    ordering_fields = ["name"]
    save_action = actions.save_policy
    delete_action = actions.delete_policy


class IssuedSerializer(RowSerializer):
    owner = serializers.CharField(
        source="owner_name", read_only=True, allow_null=True, help_text="The user whose rights it ends with."
    )


class HandOverSerializer(KnownFieldsOnly):
    to = serializers.SlugRelatedField(
        slug_field="username",
        required=False,
        queryset=User.objects.all(),
        error_messages={"does_not_exist": "There is no user named {value}."},
        help_text="An admin. By default the caller, or the owner of the caller's token.",
    )


class IssuedViewSet(Editable):
    @extend_schema(request=HandOverSerializer, responses={204: None})
    @action(detail=True, methods=["post"], url_path="hand-over")
    def hand_over(self, request: Request, pk: str) -> Response:
        """Give it a new owner, so that it no longer ends with its maker's rights."""
        self.actor.require(Role.ADMIN)  # before validation, which would tell a deploy token who the users are
        ownership.hand_over(self.get_object(), actor=self.actor, **self.validated(HandOverSerializer))
        return Response(status=204)


class TokenSerializer(IssuedSerializer):
    tenant = _tenant_field()
    policies = serializers.SlugRelatedField(slug_field="name", many=True, required=False, queryset=Policy.objects.all())
    deploys = serializers.ListField(child=serializers.CharField(), required=False)
    plans = serializers.ListField(child=serializers.CharField(), required=False)
    service_identities = serializers.ListField(child=serializers.CharField(), required=False)
    state = serializers.CharField(read_only=True)
    secret = serializers.CharField(read_only=True, allow_null=True, help_text="Given once, when the token is made.")

    class Meta:
        model = Token
        fields = [
            *("id", "description", "role", "tenant", "policies", "service_identities", "deploys", "plans"),
            *("puppet", "weighs", "state", "secret"),
            *("expires_at", "last_used_at", "created_at", "created_by", "owner", "lapse"),
        ]


class TokenViewSet(IssuedViewSet):
    """Tokens for both APIs. Before deleting one, `services/?token=ID` lists what depends on it."""

    role = Role.ADMIN
    queryset = Token.objects.kept()
    serializer_class = TokenSerializer
    filterset_class = TokenFilters
    ordering_fields = ["created_at", "last_used_at", "expires_at"]
    save_action = actions.save_token
    delete_action = actions.delete_token
    action_arguments = ("policies",)
