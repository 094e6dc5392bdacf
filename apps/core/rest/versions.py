"""`ETag` and `If-Match`, so that a script's change acts on what the script saw."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db.models import Model
from django.http import Http404
from django.utils.http import parse_etags, quote_etag
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.core.changes import writing
from apps.core.errors import Stale
from apps.core.snapshots import version_of

CONDITIONAL_METHODS = ("PUT", "PATCH", "DELETE")


def etag_of(row: Model) -> str:
    return quote_etag(version_of(row))


class Versioned(APIView):
    """Wraps the view's handlers, whatever they are, so that none can forget the check."""

    def has_version(self) -> bool:
        return True

    def versioned_row(self) -> Model:
        """Read anew at each call. It may raise Http404."""
        raise NotImplementedError

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        name = str(request.method).lower()
        if name not in self.http_method_names or not (handler := getattr(self, name, None)):
            return
        if not self.has_version():
            if request.method in CONDITIONAL_METHODS and request.headers.get("If-Match", "*") != "*":
                raise Stale("Nothing was done: this has no ETag for If-Match to match.")
        elif request.method in CONDITIONAL_METHODS:
            setattr(self, name, partial(self._write, handler))
        elif request.method in ("GET", "HEAD") and getattr(self, "action", None) in (None, "retrieve"):
            setattr(self, name, partial(self._read, handler))

    def _read(self, handler: Callable[..., Response], request: Request, *args: Any, **kwargs: Any) -> Response:
        etag = etag_of(self.versioned_row())  # first: one that was newer than the body would let an update be lost
        response = handler(request, *args, **kwargs)
        response["ETag"] = etag
        return response

    def _write(self, handler: Callable[..., Response], request: Request, *args: Any, **kwargs: Any) -> Response:
        if request.method != "DELETE":
            _ = request.data  # read before the lock is taken, in case the caller is slow
        with writing():
            row = self._row_or_none()
            if "If-Match" in request.headers and (row or request.method == "PUT"):  # the others answer 404
                _require_match(request.headers["If-Match"], row)
            response = handler(request, *args, **kwargs)
            if request.method != "DELETE" and response.status_code < 300:
                after = self._row_or_none()
                if after is None and row:  # it was renamed
                    after = type(row)._base_manager.get(pk=row.pk)
                response["ETag"] = etag_of(after or self.versioned_row())
        return response

    def _row_or_none(self) -> Model | None:
        try:
            return self.versioned_row()
        except Http404:
            return None


def _require_match(header: str, row: Model | None) -> None:
    wanted = {etag.removeprefix("W/") for etag in parse_etags(header)}  # a proxy that compresses adds the W/
    if not wanted:
        raise Stale("Nothing was done: If-Match must hold an ETag as it was given, with its double quotes.")
    if row is None or not wanted & {"*", etag_of(row)}:
        raise Stale("Nothing was done: this has changed since that ETag was given. Read it again.")
