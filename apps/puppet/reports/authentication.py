"""Puppet can set no header, but turns the user and password in its `reporturl` into Basic authentication."""

import base64
from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework import authentication, exceptions
from rest_framework.request import Request

from apps.access.authentication import actor_behind
from apps.access.lookup import find_token
from apps.core.actor import Actor
from trimtab_agent.shared.credentials import digest_of


class TokenAsPassword(authentication.BaseAuthentication):
    """The user name is ignored."""

    def authenticate(self, request: Request) -> tuple[None, Actor] | None:
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "basic":
            return None
        try:
            secret = base64.b64decode(encoded).decode().partition(":")[2]
        except ValueError:
            raise exceptions.AuthenticationFailed("The Basic credentials cannot be decoded.") from None
        if not secret:
            raise exceptions.AuthenticationFailed("Give the token as the password, as in https://puppet:TOKEN@HOST/.")
        return None, actor_behind(find_token(digest_of(secret)))

    def authenticate_header(self, request: Request) -> str:
        return 'Basic realm="Trimtab"'


class _Scheme(OpenApiAuthenticationExtension):
    target_class = TokenAsPassword
    name = "tokenAsPassword"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "basic"}
