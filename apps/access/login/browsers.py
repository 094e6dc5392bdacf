"""Marks a browser that has logged in, so that strangers' guesses cannot keep its user out."""

import secrets
from datetime import timedelta

from django.conf import settings
from django.http import HttpRequest, HttpResponse

from apps.access.login.throttle import Caller
from apps.access.models import User

COOKIE = "trimtab_browser"
LIFE = timedelta(days=365)


def remember(response: HttpResponse, user: User) -> HttpResponse:
    response.set_signed_cookie(
        COOKIE,
        secrets.token_hex(16),
        salt=user.get_session_auth_hash(),  # so the mark serves one account, and ends with its password
        max_age=LIFE,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )
    return response


def caller_of(request: HttpRequest, username: str) -> Caller:
    user = User.objects.filter(username=username).first()
    browser = request.get_signed_cookie(COOKIE, "", salt=user.get_session_auth_hash(), max_age=LIFE) if user else ""
    return Caller(address_of(request), browser or "")


def address_of(request: HttpRequest) -> str:
    """uvicorn has put X-Forwarded-For here, if it came from a trusted proxy."""
    return request.META.get("REMOTE_ADDR", "")
