from typing import IO, Any

import msgspec
from django.conf import settings
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import exceptions, parsers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.consul_import.importing import take_in
from apps.consul_import.models import Copy
from apps.core.actor import Role
from apps.core.filters import searching
from apps.core.rest.views import Listable, RowSerializer
from apps.environments.api.environments import decode_folder
from trimtab_agent.shared.consul_import import Answer, Batch


class CopySerializer(RowSerializer):
    class Meta:
        model = Copy
        fields = ["kind", "name", "label", "version"]


class BatchParser(parsers.BaseParser):
    """The usual parser takes less than one key may hold."""

    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        return decode_folder(stream, Batch)


class CopyViewSet(Listable):
    """What `trimtab import-consul` has copied."""

    role = Role.ADMIN
    queryset = Copy.objects.defer("in_trimtab")
    serializer_class = CopySerializer
    filterset_class = searching("name", "label")
    ordering_fields = ["kind", "name"]
    parser_classes = [BatchParser]

    @extend_schema(request=OpenApiTypes.OBJECT, responses=OpenApiTypes.OBJECT)
    def create(self, request: Request) -> Response:
        """What `trimtab import-consul` calls, with one batch at a time."""
        if not isinstance(batch := request.data, Batch):
            raise exceptions.ParseError("The body is empty.")
        return Response(msgspec.to_builtins(Answer(settings.DATACENTER, take_in(batch, actor=self.actor))))
