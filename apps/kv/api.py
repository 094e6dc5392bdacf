"""Keys and sessions in the REST API. Only `keys/ID/value/` gives a value."""

import base64
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core.actor import Role
from apps.core.rest.versions import etag_of
from apps.core.rest.views import Acting, Deletable, KnownFieldsOnly, RowSerializer
from apps.kv import actions, sessions
from apps.kv.filters import KeyFilters, SessionFilters
from apps.kv.folders import Folder, find_key, id_of, names_only
from apps.kv.models import Key, Session
from trimtab_agent.shared.kv import MAX_NUMBER
from trimtab_agent.shared.text import one_line

_BY_ID = OpenApiParameter("id", str, "path", description="The name in URL-safe base64, with no padding.")


class KeySerializer(KnownFieldsOnly):
    id = serializers.SerializerMethodField(help_text="The name in URL-safe base64, with no padding.")
    name = serializers.CharField(trim_whitespace=False)
    folder_id = serializers.SerializerMethodField(help_text="Empty for a key at the top.")
    value = serializers.CharField(trim_whitespace=False, allow_blank=True, required=False, write_only=True)
    value_base64 = serializers.CharField(
        allow_blank=True, required=False, write_only=True, help_text="In place of `value`, for any bytes."
    )
    flags = serializers.IntegerField(min_value=0, max_value=MAX_NUMBER, required=False)
    session = serializers.CharField(read_only=True, help_text="The ID of the one that holds it, or empty.")
    host = serializers.CharField(read_only=True, allow_null=True, help_text="That session's.")
    lock_index = serializers.IntegerField(read_only=True)
    create_index = serializers.IntegerField(read_only=True)
    modify_index = serializers.IntegerField(read_only=True)
    modified_at = serializers.DateTimeField(read_only=True)
    modified_by = serializers.CharField(read_only=True)

    def get_id(self, key: Key) -> str:
        return id_of(key.name)

    def get_folder_id(self, key: Key) -> str:
        return Folder.around(key.name).pk

    def validate_name(self, name: str) -> str:
        if self.instance and name != self.instance.name:
            raise serializers.ValidationError("A key cannot be renamed.")
        return name

    def validate_value_base64(self, text: str) -> bytes:
        try:
            return base64.b64decode("".join(text.split()), validate=True)
        except ValueError:
            raise serializers.ValidationError("This is not base64.") from None

    def validate(self, given: dict[str, Any]) -> dict[str, Any]:
        if "value" in given and "value_base64" in given:
            raise serializers.ValidationError("Give value or value_base64, and not both.")
        if "value" in given:
            given["value"] = given["value"].encode()
        elif "value_base64" in given:
            given["value"] = given.pop("value_base64")
        return given


@extend_schema_view(**dict.fromkeys(("retrieve", "partial_update", "destroy"), extend_schema(parameters=[_BY_ID])))
class KeyViewSet(Deletable):
    """The key-value store, by role. A key that a session holds cannot be changed or deleted here."""

    queryset = Key.objects.none()
    lookup_url_kwarg = "id"
    serializer_class = KeySerializer
    filterset_class = KeyFilters
    ordering_fields = ["name", "modified_at"]
    delete_action = actions.delete_key

    def get_queryset(self) -> QuerySet:
        return names_only().annotate(host=Subquery(Session.objects.filter(pk=OuterRef("session")).values("node")))

    def get_object(self) -> Key:
        return self._shown(find_key(self.kwargs["id"]))

    def _shown(self, key: Key) -> Key:
        vars(key)["host"] = Session.objects.filter(pk=key.session).values_list("node", flat=True).first()
        return key

    def create(self, request: Request) -> Response:
        """409 if it exists."""
        self.actor.require(Role.ADMIN)
        key = actions.create_key(**self.validated(KeySerializer), actor=self.actor)
        return Response(KeySerializer(self._shown(key)).data, status=201, headers={"ETag": etag_of(key)})

    def partial_update(self, request: Request, id: str) -> Response:
        self.actor.require(Role.ADMIN)
        reader = KeySerializer(key := self.get_object(), request.data, partial=True)
        reader.is_valid(raise_exception=True)
        given = reader.validated_data
        key = actions.update_key(key, given.get("value"), given.get("flags"), actor=self.actor)
        return Response(KeySerializer(self._shown(key)).data)

    @extend_schema(parameters=[_BY_ID], responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    @action(detail=True, role=Role.ADMIN)
    def value(self, request: Request, id: str) -> HttpResponse:
        """Its bytes, as a download."""
        key = find_key(id)
        file_name = one_line(key.name.rstrip("/").rpartition("/")[2]) or "value"
        headers = {"Content-Disposition": content_disposition_header(True, file_name), "ETag": etag_of(key)}
        return HttpResponse(key.value, "application/octet-stream", headers=headers)


class FolderViewSet(Acting, viewsets.GenericViewSet):
    role = Role.ADMIN
    lookup_url_kwarg = "id"
    delete_action = actions.delete_folder

    def subject(self) -> Folder:
        return Folder.find(self.kwargs["id"])

    @extend_schema(parameters=[_BY_ID], responses={204: None})
    def destroy(self, request: Request, id: str) -> Response:
        """Delete every key whose name begins with the folder's, which ends in a slash."""
        actions.delete_folder(self.subject(), actor=self.actor)
        return Response(status=204)


class SessionSerializer(RowSerializer):
    host = serializers.CharField(source="node")
    lock_delay = serializers.FloatField(help_text="In seconds.")
    checks = serializers.ListField(source="check_ids", child=serializers.CharField())

    class Meta:
        model = Session
        fields = ["id", "name", "host", "ttl", "lock_delay", "behavior", "checks", "created_at"]


class SessionViewSet(Deletable):
    """Those of Consul's API, which hold locks. DELETE ends one, and `keys/?session=ID` lists what it holds."""

    queryset = Session.objects.all()
    serializer_class = SessionSerializer
    filterset_class = SessionFilters
    ordering_fields = ["name", "created_at"]
    delete_action = sessions.end_session
