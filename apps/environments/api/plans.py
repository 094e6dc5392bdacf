from typing import IO, Annotated, Any, cast

import msgspec
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import exceptions, parsers, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.agents.models import Environment
from apps.core.actor import Actor
from apps.environments.api.environments import decode_folder
from apps.environments.plans.planning import plan
from trimtab_agent.shared.text import quoted


class PlanSerializer(serializers.Serializer):
    files = serializers.DictField(child=serializers.CharField(), help_text="Each path's content, in base64.")
    after = serializers.IntegerField(required=False, help_text="The `next` of the last page.")


class PlanAsk(msgspec.Struct, forbid_unknown_fields=True):
    files: dict[str, bytes]
    after: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] = 0


class PlanParser(parsers.BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        return decode_folder(stream, PlanAsk)


class PlanView(APIView):
    parser_classes = [PlanParser]

    def check_permissions(self, request: Request) -> None:
        if not isinstance(request.auth, Actor):
            self.permission_denied(request)
        request.auth.require_plan(self.kwargs["name"])

    @extend_schema(request=PlanSerializer, responses=OpenApiTypes.OBJECT)
    def post(self, request: Request, name: str) -> Response:
        """What pushing a folder would change, for a page of the environment's hosts. It changes nothing."""
        environment = Environment.objects.filter(name=name).select_related("setup").first()
        if environment is None:
            raise exceptions.NotFound(f"There is no environment named {quoted(name)}. Its first push makes it.")
        if not isinstance(ask := request.data, PlanAsk):
            raise exceptions.ParseError("The body is empty.")
        try:
            page = plan(environment, ask.files, ask.after, actor=cast(Actor, request.auth))
        finally:
            ask.files.clear()  # as after a push
        return Response(msgspec.to_builtins(page))
