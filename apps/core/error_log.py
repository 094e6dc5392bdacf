"""Django logs each 5xx answer as an error, unless it is told not to."""

from typing import TypeVar

from django.http import HttpResponse

R = TypeVar("R", bound=HttpResponse)


def unlogged(response: R) -> R:
    response._has_been_logged = True  # type: ignore[attr-defined]
    return response
