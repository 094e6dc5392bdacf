from collections.abc import Callable

from django.http import HttpRequest, HttpResponse, JsonResponse

_POLICY = (
    "default-src 'self'; img-src 'self' data:; object-src 'none'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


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
