import threading
from functools import cache
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.urls import include, path
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.utils import extend_schema
from drf_spectacular.views import SpectacularJSONAPIView
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request

from apps.core.extensions import app_modules
from apps.core.middleware import unlogged
from trimtab_agent.shared.unsupported import unserved

_APPS = app_modules("urls")
_api = [route for app in _APPS for route in getattr(app, "api_urlpatterns", ())]
_making_schema = threading.Lock()


@cache
def _schema() -> bytes:
    return JSONRenderer().render(SchemaGenerator().get_schema(public=True))


class Schema(SpectacularJSONAPIView):
    """Made once a process, since that is slow and anyone may ask."""

    @extend_schema(exclude=True)
    def get(self, request: Request, *args: Any, **kwargs: Any) -> HttpResponse:
        with _making_schema:
            return HttpResponse(_schema(), request.accepted_renderer.media_type)


urlpatterns = [
    path("api/v1/schema/", Schema.as_view(), name="api-schema"),
    path("api/v1/", include((_api, "api"))),
    *(route for app in _APPS for route in app.urlpatterns),
]


def handler404(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith("/api/"):
        return JsonResponse({"detail": "No such route. They are listed at /api/docs/."}, status=404)
    if request.path.startswith("/v1/"):
        status, text = unserved(request.path.removeprefix("/v1/"))
        return unlogged(HttpResponse(text, "text/plain; charset=utf-8", status=status))
    return HttpResponse(render_to_string("404.html"), status=404)  # with no request, so it needs no database
