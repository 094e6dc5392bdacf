"""What every route's part of the OpenAPI schema gets without being told."""

from typing import Any

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter

from apps.core.rest.versions import CONDITIONAL_METHODS, Versioned

_IF_MATCH = OpenApiParameter("If-Match", str, "header", description="Do nothing unless this is still its ETag.")
_ETAG = OpenApiParameter("ETag", str, "header", description="Its version, for If-Match.", response=[200])


class Schema(AutoSchema):
    def get_override_parameters(self) -> list[Any]:
        if self._is_conditional():
            return [_IF_MATCH, _ETAG]
        is_read = self.method == "GET" and getattr(self.view, "action", None) in (None, "retrieve")
        return [_ETAG] if is_read and self._has_version() else []

    def get_operation(self, *args: Any, **kwargs: Any) -> dict[str, Any] | None:
        operation = super().get_operation(*args, **kwargs)
        if operation and self._is_conditional():
            operation["responses"]["412"] = {"description": "It has changed since the ETag in If-Match was given."}
        return operation

    def _has_version(self) -> bool:
        return isinstance(self.view, Versioned) and self.view.has_version()

    def _is_conditional(self) -> bool:
        return self.method in CONDITIONAL_METHODS and self._has_version()
