"""Who is calling the REST API. Either way, `request.auth` is an Actor."""

from typing import Any

from django.conf import settings
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework import authentication, exceptions
from rest_framework.request import Request

from apps.access import usage
from apps.access.models import Token
from apps.core.actor import Actor
from trimtab_agent.shared.credentials import bearer, digest_of


def actor_behind(token: Token | None) -> Actor:
    """Refuses a token that cannot be used, and notes the use of one that can."""
    if token is None or token.state != "active":
        raise exceptions.AuthenticationFailed(f"The token is {token.state if token else 'unknown'}.")
    usage.note(token.digest)
    return token.actor


class BearerToken(authentication.BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[None, Actor] | None:
        secret = bearer(request.headers)
        if not secret:
            return None
        return None, actor_behind(Token.objects.filter(digest=digest_of(secret)).first())

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class ConsoleSession(authentication.SessionAuthentication):
    def authenticate(self, request: Request) -> tuple[Any, Actor] | None:
        found = super().authenticate(request)
        return found and (found[0], found[0].actor)


class _BearerScheme(OpenApiAuthenticationExtension):
    target_class = BearerToken
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class _SessionScheme(OpenApiAuthenticationExtension):
    target_class = ConsoleSession
    name = "console"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "apiKey", "in": "cookie", "name": settings.SESSION_COOKIE_NAME}
