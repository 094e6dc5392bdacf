import logging
from collections.abc import Callable
from typing import TypeVar

from django.conf import settings
from django.core.exceptions import BadRequest, RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.multipartparser import MultiPartParserError
from django.utils.deprecation import MiddlewareMixin

from apps.core import storage
from apps.core.connections import drop_if_spent
from trimtab_agent.shared.text import is_storable

log = logging.getLogger(__name__)
R = TypeVar("R", bound=HttpResponse)
LONGEST_URL = 8192
_POLICY = (
    "default-src 'self'; img-src 'self' data:; object-src 'none'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def unlogged(response: R) -> R:
    """Django logs each 5xx answer as an error, unless it is told not to."""
    response._has_been_logged = True  # type: ignore[attr-defined]
    return response


def guard_pages(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """No inline script or style, nothing from another site, and no copy in a cache: some pages show a secret."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if response.status_code == 301 and request.method not in ("GET", "HEAD"):
            # Django would redirect to add the slash, and the client would then drop the body or stop.
            response = JsonResponse({"detail": "Nothing was done: this route ends in a slash."}, status=404)
        response.headers.setdefault("Content-Security-Policy", _POLICY)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return middleware


def refuse_excess(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Names the limit that a URL or form breaks. Django would answer a bare 400, and log a traceback."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if len(request.path) + len(request.META.get("QUERY_STRING", "")) > LONGEST_URL:
            return _refusal(request, 414, f"The URL is longer than the limit of {LONGEST_URL} characters.")
        problem = _problem_with_fields(request)
        return _refusal(request, 400, problem) if problem else get_response(request)

    return middleware


class ExplainLostDatabase(MiddlewareMixin):
    """Answers 503, so that callers try again. Django would answer 500, and log a traceback for each request."""

    def process_request(self, request: HttpRequest) -> None:
        drop_if_spent()

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, storage.UNUSABLE):
            return None
        log.error("Cannot answer %s: %s", request.path, error)
        response = _refusal(request, 503, storage.explain(error))
        response["Retry-After"] = "5"
        return unlogged(response)


def _problem_with_fields(request: HttpRequest) -> str:
    try:
        given = [request.GET] if _is_api(request) else [request.GET, request.POST]  # the APIs read their own bodies
    except TooManyFieldsSent:
        return f"The request has more than the limit of {settings.DATA_UPLOAD_MAX_NUMBER_FIELDS} fields."
    except (BadRequest, MultiPartParserError, RequestDataTooBig, TooManyFilesSent) as error:
        return f"The form cannot be read: {error}"
    texts = (text for fields in given for name, values in fields.lists() for text in (name, *values))
    return "" if all(map(is_storable, (request.path, *texts))) else "The request holds a NUL or a broken character."


def _is_api(request: HttpRequest) -> bool:
    return request.path.startswith(("/api/v1/", "/v1/"))


def _refusal(request: HttpRequest, status: int, problem: str) -> HttpResponse:
    if request.path.startswith("/api/v1/"):
        return JsonResponse({"detail": problem}, status=status)
    return HttpResponse(problem, "text/plain; charset=utf-8", status=status)
