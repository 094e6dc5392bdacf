from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response

from apps.access import actions, ownership
from apps.access.filters import AclRoleFilters, PolicyFilters, TenantFilters, TokenFilters, UserFilters
from apps.access.models import IDENTITY_LISTS, LONGEST_PASSWORD, AclRole, Policy, Tenant, Token, User
from apps.core.actor import Role
from apps.core.rest.views import Editable, KnownFieldsOnly, RowSerializer

# Trimmed, an error would name the wrong line, and applying a settings file would change what Terraform wrote.
_AS_GIVEN = {"trim_whitespace": False}


def _words(help_text: str | None = None) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), required=False, help_text=help_text)


class TenantSerializer(RowSerializer):
    networks = _words()
    bridges = _words()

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
    datacenters = _words("It counts only in these. Empty for everywhere.")
    idle = serializers.ListField(
        child=serializers.CharField(), read_only=True, help_text="Its parts that grant nothing here, each with why."
    )

    class Meta:
        model = Policy
        fields = ["id", "name", "description", "rules", "datacenters", "idle"]
        extra_kwargs = {"description": _AS_GIVEN, "rules": _AS_GIVEN}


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


class GranteeSerializer(RowSerializer):
    policies = serializers.SlugRelatedField(slug_field="name", many=True, required=False, queryset=Policy.objects.all())
    service_identities = _words("Each is NAME, or NAME:DATACENTER.")
    node_identities = _words("Each is NAME:DATACENTER.")
    templated_policies = _words("Such as builtin/dns, builtin/service=web or builtin/service=web:dc1.")


class AclRoleSerializer(GranteeSerializer):
    class Meta:
        model = AclRole
        fields = ["id", "name", "description", "policies", *IDENTITY_LISTS]
        extra_kwargs = {"description": _AS_GIVEN}


class AclRoleViewSet(Editable):
    """Consul's roles: rights in its API that many tokens share. They give no right in this API."""

    role = Role.ADMIN
    queryset = AclRole.objects.prefetch_related("policies")
    lookup_field = "name"
    serializer_class = AclRoleSerializer
    filterset_class = AclRoleFilters
    ordering_fields = ["name"]
    save_action = actions.save_acl_role
    delete_action = actions.delete_acl_role
    action_arguments = ("policies",)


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


class TokenSerializer(IssuedSerializer, GranteeSerializer):
    tenant = _tenant_field()
    acl_roles = serializers.SlugRelatedField(
        slug_field="name", many=True, required=False, queryset=AclRole.objects.all()
    )
    deploys = _words()
    plans = _words()
    state = serializers.CharField(read_only=True)
    secret = serializers.CharField(read_only=True, allow_null=True, help_text="Given once, when the token is made.")

    class Meta:
        model = Token
        fields = [
            *("id", "description", "role", "tenant", "policies", "acl_roles", *IDENTITY_LISTS, "deploys", "plans"),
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
    action_arguments = ("policies", "acl_roles")
