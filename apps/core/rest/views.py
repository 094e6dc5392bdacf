from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from django.db import models
from drf_spectacular.utils import OpenApiParameter
from rest_framework import mixins, serializers, viewsets

from apps.core.actor import Actor, Role
from apps.core.rest.parameters import check_parameters, list_parameters
from apps.core.rest.questions import Questioned
from apps.core.rest.versions import Versioned, etag_of
from apps.core.validators import validate_one_line
from trimtab_agent.shared.text import quoted


class KnownFieldsOnly(serializers.Serializer):
    """A misspelt field is an error. Ignoring it would answer OK to something that was not done."""

    selectors: tuple[str, ...] = ()  # objects that are one condition, which a PATCH replaces whole

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (unknown := data.keys() - self.fields.keys()):
            known = ", ".join(name for name, field in self.fields.items() if not field.read_only)
            raise serializers.ValidationError({key: [f"Unknown field {quoted(key)}. Use: {known}."] for key in unknown})
        present = self.to_representation(self.instance) if self.instance else {}
        values = super().to_internal_value(self._merged_with(present | self.withheld(), data) if self.partial else data)
        if fixed := [key for key in data if self.fields[key].read_only and data[key] != present.get(key)]:
            raise serializers.ValidationError({key: ["This field cannot be set."] for key in fixed})
        return values

    def withheld(self) -> dict[str, Any]:
        """The instance's objects that a caller may be able to change without being shown them."""
        return {}

    def _merged_with(self, present: Mapping[str, Any], data: Any) -> Any:
        """A PATCH that names one variable or label must not delete the others."""
        return {
            key: value if key in self.selectors else merge_patch(present.get(key), value) for key, value in data.items()
        }


def merge_patch(target: Any, patch: Any) -> Any:
    """As RFC 7386 has it: objects merge key by key, null removes a key, and anything else replaces."""
    if not isinstance(patch, Mapping):
        return patch
    merged = dict(target) if isinstance(target, Mapping) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


class RowSerializer(KnownFieldsOnly, serializers.ModelSerializer):
    pass


class ReasonSerializer(KnownFieldsOnly):
    reason = serializers.CharField(default="", allow_blank=True, max_length=256, validators=[validate_one_line])


def labels_field() -> serializers.DictField:
    return serializers.DictField(child=serializers.CharField(allow_blank=True), required=False)


class Acting(Questioned, Versioned):
    """Routes that act on a row. Mix it into a `GenericViewSet`."""

    role: str = Role.VIEWER
    deployer_methods: tuple[str, ...] = ()  # open to a token that has no role but may deploy somewhere
    own_parameters: Mapping[str, Sequence[OpenApiParameter]] = {}  # by action, for a list that has no filter set
    lookup_value_regex = "[^/]+"
    http_method_names = ["get", "post", "patch", "delete", "head", "options"]

    def has_version(self) -> bool:
        return bool(self.detail) and (hasattr(self, "update") or hasattr(self, "partial_update"))

    @property
    def actor(self) -> Actor:
        return cast(Actor, self.request.auth)

    def validated(self, serializer: type[serializers.Serializer]) -> dict[str, Any]:
        reader = serializer(data=self.request.data)
        reader.is_valid(raise_exception=True)
        return reader.validated_data


class Listable(Acting, mixins.ListModelMixin, viewsets.GenericViewSet):
    def versioned_row(self) -> models.Model:
        return self.get_object()

    def paginate_queryset(self, queryset: Any) -> Any:
        """Every list comes through here, also one that an action serves."""
        check_parameters(self.request.query_params, list_parameters(self))
        return super().paginate_queryset(queryset)


class Readable(mixins.RetrieveModelMixin, Listable):
    pass


class Deletable(mixins.DestroyModelMixin, Readable):
    delete_action: Callable[..., None]

    def perform_destroy(self, instance: models.Model) -> None:
        type(self).delete_action(instance, actor=self.actor)


class Editable(mixins.CreateModelMixin, mixins.UpdateModelMixin, Deletable):
    """Hands the changed row to the app's action. `action_arguments` are fields that go to it as arguments."""

    save_action: Callable[..., object]
    action_arguments: tuple[str, ...] = ()

    def perform_create(self, serializer: serializers.BaseSerializer) -> None:
        row = self.get_queryset().model()
        self.save_row(serializer, row)
        self.headers["ETag"] = etag_of(row)

    def perform_update(self, serializer: serializers.BaseSerializer) -> None:
        self.save_row(serializer, cast(models.Model, serializer.instance))  # `Versioned` holds the write lock

    def save_row(self, serializer: serializers.BaseSerializer, row: models.Model) -> None:
        values = dict(serializer.validated_data)
        arguments = {name: values.pop(name) for name in self.action_arguments if name in values}
        for name, value in values.items():
            setattr(row, name, value)
        type(self).save_action(row, actor=self.actor, **arguments)
        serializer.instance = row
