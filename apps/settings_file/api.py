from typing import IO, Any, cast

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import exceptions, parsers, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.core.actor import Actor, Role
from apps.core.extensions import app_modules
from apps.core.rest.sections import Section
from apps.environments.api.environments import decode_folder
from apps.settings_file import applying, exporting
from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.shared.settings_file import LARGEST_FILE
from trimtab_agent.shared.text import is_storable, quoted

LARGEST_ORDER = 4 * LARGEST_FILE  # JSON's escapes can treble the file, and its variables come along


def sections_for(request: Request) -> list[Section]:
    """Lowest app first, so each follows those that it refers to."""
    return [section(request) for module in app_modules("settings_sections") for section in module.SECTIONS]


class ExportView(APIView):
    role = Role.ADMIN

    @extend_schema(responses=OpenApiTypes.OBJECT, parameters=[OpenApiParameter("section", str, many=True)])
    def get(self, request: Request) -> Response:
        """What `trimtab export` writes, as `settings`. By default it has every section."""
        sections = sections_for(request)
        known = [section.key for section in sections]
        chosen = request.query_params.getlist("section") or known
        if request.query_params.keys() - {"section"}:
            raise exceptions.ValidationError({"detail": "The only parameter is section."})
        if unknown := [key for key in chosen if key not in known]:
            raise exceptions.ValidationError({"section": [f"{quoted(unknown[0])} is not one of: {', '.join(known)}."]})
        wanted = [section for section in sections if section.key in chosen]
        return Response(exporting.export(wanted, actor=cast(Actor, request.auth)))


class OrderSerializer(serializers.Serializer):
    text = serializers.CharField(help_text="The file, in YAML or JSON.")
    file = serializers.CharField(required=False, help_text="Its name, for messages and the audit log.")
    variables = serializers.DictField(
        child=serializers.CharField(), required=False, help_text="The values of those that the file refers to."
    )
    plan = serializers.BooleanField(required=False, help_text="Only say what would change.")
    prune = serializers.BooleanField(required=False, help_text="Also remove what the file's sections lack.")
    seen = serializers.CharField(required=False, help_text="From a plan: do just that, or answer 409.")


class OrderParser(parsers.BaseParser):
    """The usual parser takes less than a file may hold."""

    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        return decode_folder(stream, applying.Order)


class ApplyView(APIView):
    role = Role.ADMIN
    parser_classes = [OrderParser]

    @extend_schema(request=OrderSerializer, responses=OpenApiTypes.OBJECT)
    def post(self, request: Request) -> Response:
        """What `trimtab apply` calls. A file is applied whole, or refused with each fault's line."""
        if not isinstance(order := request.data, applying.Order):
            raise exceptions.ParseError("The body is empty.")
        if not all(map(is_storable, order.variables.values())):
            raise exceptions.ParseError("A variable holds a NUL.")
        try:
            outcome = applying.apply(order, sections_for(request), actor=cast(Actor, request.auth))
        except BadRevision as refusal:
            raise exceptions.ValidationError({"non_field_errors": refusal.problems}) from None
        return Response(outcome.answer(order.plan))
