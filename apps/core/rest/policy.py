"""How the whole API parses, pages, admits and fails. The settings name these."""

import math
from collections.abc import Mapping
from typing import IO, Any, cast

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from rest_framework import exceptions, filters, pagination, parsers, permissions
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core.actor import Actor, Role
from apps.core.errors import Refusal
from apps.core.paging import MOST_COUNTED, KeysFirstPaginator
from trimtab_agent.shared.documents import MAX_DOCUMENT_BYTES, decode, load_json, parse_json
from trimtab_agent.shared.text import is_storable
from trimtab_agent.shared.tree import BadInput, Table, Value

MOST_ITEMS = 10_000  # each may cost a query, or a line of the refusal


class BoundedJsonParser(parsers.JSONParser):
    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> dict[str, Any]:
        try:
            text = decode(stream.read(MAX_DOCUMENT_BYTES + 1))
            _require_storable(parse_json(text), "the body")
            return load_json(text)
        except BadInput as error:
            raise exceptions.ParseError(f"The body cannot be used: {error}.") from None


def _require_storable(value: Value, field: str) -> None:
    if isinstance(value, str) and not is_storable(value):
        raise BadInput(f"{field} holds a NUL or a broken Unicode character")
    if isinstance(value, float) and not math.isfinite(value):
        raise BadInput(f"{field} holds a number that is too large")
    if len(value.entries if isinstance(value, Table) else value if isinstance(value, list) else ()) > MOST_ITEMS:
        raise BadInput(f"{field} holds more than the limit of {MOST_ITEMS} items")
    for item in value if isinstance(value, list) else ():
        _require_storable(item, field)
    for entry in value.entries if isinstance(value, Table) else ():
        _require_storable(entry.key, field)
        _require_storable(entry.value, entry.key)


class Pages(pagination.PageNumberPagination):
    django_paginator_class = KeysFirstPaginator
    page_size = 100
    page_size_query_param = "page_size"
    max_page_size = 1000
    last_page_strings = ()  # the paginator knows the word

    def get_paginated_response(self, data: Any) -> Response:
        response = super().get_paginated_response(data)
        if not cast(Any, self.page).paginator.is_counted:
            response.data["count"] = None
        return response

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        described = super().get_paginated_response_schema(schema)
        why = f"Null in a list of history that has more than {MOST_COUNTED:,} rows from this page on."
        described["properties"]["count"] |= {"nullable": True, "description": why}
        return described


class StableOrdering(filters.OrderingFilter):
    """Ties are broken by key, or rows would repeat and go missing between pages."""

    def get_ordering(self, request: Request, queryset: Any, view: Any) -> list[str] | None:
        ordering = super().get_ordering(request, queryset, view)
        if not ordering:
            return None
        return [*ordering, "-pk" if ordering[-1].startswith("-") else "pk"]  # as an index has them

    def remove_invalid_fields(self, queryset: Any, fields: Any, view: Any, request: Request) -> list[str]:
        if any(field.removeprefix("-") not in view.ordering_fields for field in fields):
            raise exceptions.ValidationError({"ordering": [f"Use one of: {', '.join(view.ordering_fields)}."]})
        return list(fields)


class HasRole(permissions.BasePermission):
    """A route needs its view's `role`. The action behind a write checks again, and may ask for more."""

    def has_permission(self, request: Request, view: Any) -> bool:
        if not isinstance(request.auth, Actor):
            return False
        if not (request.auth.deploys and request.method in getattr(view, "deployer_methods", ())):
            request.auth.require(getattr(view, "role", Role.VIEWER))
        return True


def handle_exception(error: Exception, context: Mapping[str, Any]) -> Response | None:
    from rest_framework.views import exception_handler  # its module reads the settings that name this one

    if isinstance(error, Refusal):
        return Response({"detail": str(error)}, status=error.status)
    if isinstance(error, ValidationError):
        by_field = error.message_dict if hasattr(error, "error_dict") else {NON_FIELD_ERRORS: error.messages}
        renamed = {"non_field_errors" if key == NON_FIELD_ERRORS else key: value for key, value in by_field.items()}
        return Response(renamed, status=400)
    return exception_handler(error, dict(context))
