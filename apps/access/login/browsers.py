"""Marks a browser that has logged in, so that strangers' guesses cannot keep its user out."""

import re
import secrets
from datetime import timedelta

from django.conf import settings
from django.core import signing
from django.http import HttpRequest, HttpResponse

from apps.access.login.throttle import Caller
from apps.access.models import User

COOKIE = "trimtab_browser"
LIFE = timedelta(days=365)
MOST_ACCOUNTS = 10
_MARK = re.compile(r"[0-9a-f]{32}:\w{1,8}:[\w-]{43}", re.ASCII)


def remember(request: HttpRequest, response: HttpResponse, user: User) -> HttpResponse:
    """The cookie holds a mark for each account, the latest first."""
    others = [mark for mark in _marks(request) if not _read(mark, user)]
    marks = [_signer(user).sign(secrets.token_hex(16)), *others]
    response.set_cookie(
        COOKIE,
        "|".join(marks[:MOST_ACCOUNTS]),
        max_age=LIFE,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )
    return response


def caller_of(request: HttpRequest, username: str) -> Caller:
    user = User.objects.filter(username=username).first()
    known = [_read(mark, user) for mark in _marks(request)] if user else []
    return Caller(address_of(request), next(filter(None, known), ""))


def address_of(request: HttpRequest) -> str:
    """The server has put X-Forwarded-For here, if it came from a trusted proxy."""
    return request.META.get("REMOTE_ADDR", "")


def _marks(request: HttpRequest) -> list[str]:
    return _MARK.findall(request.COOKIES.get(COOKIE, ""))[:MOST_ACCOUNTS]


def _signer(user: User) -> signing.TimestampSigner:
    """A mark serves one account, and ends with its password."""
    return signing.TimestampSigner(salt=COOKIE + user.get_session_auth_hash())


def _read(mark: str, user: User) -> str:
    try:
        return _signer(user).unsign(mark, max_age=LIFE)
    except signing.BadSignature:
        return ""
