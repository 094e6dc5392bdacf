from rest_framework import serializers

from apps.access import actions
from apps.access.filters import PolicyFilters, TokenFilters, UserFilters
from apps.access.models import Policy, Token, User
from apps.core.actor import Role
from apps.core.rest.views import Editable, RowSerializer


class UserSerializer(RowSerializer):
    password = serializers.CharField(write_only=True, required=False, trim_whitespace=False, max_length=1024)

    class Meta:
        model = User
        fields = ["username", "email", "role", "is_active", "password", "last_login", "created_at"]
        read_only_fields = ["last_login"]


class UserViewSet(Editable):
    """People who log in to the console."""

    role = Role.ADMIN
    queryset = User.objects.all()
    lookup_field = "username"
    serializer_class = UserSerializer
    filterset_class = UserFilters
    ordering_fields = ["username", "last_login"]
    save_action = actions.save_user
    delete_action = actions.delete_user
    action_arguments = ("password",)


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
    serializer_class = PolicySerializer
    filterset_class = PolicyFilters
    ordering_fields = ["name"]
    save_action = actions.save_policy
    delete_action = actions.delete_policy


class TokenSerializer(RowSerializer):
    policies = serializers.SlugRelatedField(slug_field="name", many=True, required=False, queryset=Policy.objects.all())
    deploys = serializers.ListField(child=serializers.CharField(), required=False)
    state = serializers.CharField(read_only=True)
    secret = serializers.CharField(read_only=True, allow_null=True, help_text="Given once, when the token is made.")

    class Meta:
        model = Token
        fields = [
            *("id", "description", "role", "policies", "deploys", "state", "secret"),
            *("expires_at", "last_used_at", "created_at", "created_by"),
        ]


class TokenViewSet(Editable):
    """Tokens for both APIs. Before deleting one, `services/?token=ID` lists what depends on it."""

    role = Role.ADMIN
    queryset = Token.objects.kept()
    serializer_class = TokenSerializer
    filterset_class = TokenFilters
    ordering_fields = ["created_at", "last_used_at", "expires_at"]
    save_action = actions.save_token
    delete_action = actions.delete_token
    action_arguments = ("policies",)
