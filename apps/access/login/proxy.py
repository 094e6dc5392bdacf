"""Login through an authenticating proxy. It makes no session: each request is judged by its own headers."""

import hmac
from collections.abc import Callable
from datetime import timedelta
from typing import Any, cast

from django.conf import settings
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.functional import SimpleLazyObject

from apps.access import ownership
from apps.access.actions import follow_user
from apps.access.models import Tenant, User
from apps.core import audit
from apps.core.actor import NOBODY, Actor, Role
from apps.core.changes import writing
from apps.core.errors import Forbidden
from trimtab_agent.shared.text import quoted

SECRET_HEADER = "X-Trimtab-Proxy-Secret"
_PROXY = Actor("system", "the login proxy")
_LAST_LOGIN_STEP = timedelta(hours=1)


def admit_through_proxy(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """A password login comes first. Whoever is refused stays a visitor, and the login page says why."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if settings.PROXY_LOGIN_SECRET:
            by_session = request.user
            request.user = cast(Any, SimpleLazyObject(lambda: _choose(request, by_session)))
        return get_response(request)

    return middleware


def why_refused(request: HttpRequest) -> str:
    try:
        _user_of(request)
    except Forbidden as refusal:
        return str(refusal)
    return ""


def _choose(request: HttpRequest, by_session: Any) -> Any:
    try:
        return by_session if by_session.is_authenticated else _user_of(request) or by_session
    except Forbidden:
        return by_session


def _user_of(request: HttpRequest) -> User | None:
    if not settings.PROXY_LOGIN_SECRET or not (name := _header(request, settings.PROXY_LOGIN_USER_HEADER)):
        return None
    if not hmac.compare_digest(_header(request, SECRET_HEADER).encode(), settings.PROXY_LOGIN_SECRET.encode()):
        raise Forbidden(f"The request names a user, but lacks the proxy's secret in {SECRET_HEADER}.")
    name = User.normalize_username(name)
    role, tenant = _grant(name, _header(request, settings.PROXY_LOGIN_GROUPS_HEADER))
    user = _account(name)
    if user is None or (user.role, str(user.tenant or "")) != (role, tenant):
        user = _follow(name, role, tenant)
    if user.last_login is None or abs(timezone.now() - user.last_login) > _LAST_LOGIN_STEP:
        User.objects.filter(pk=user.pk).update(last_login=timezone.now())
    return user


def _header(request: HttpRequest, name: str) -> str:
    """WSGI joins X_Name to X-Name, and a proxy that replaces the second may let a caller's first through."""
    for sent, _ in request.META.get("asgi.scope", {}).get("headers", ()):
        if b"_" in sent and sent.replace(b"_", b"-").lower() == name.lower().encode():
            raise Forbidden(f"The request has {name} spelt with underscores, which the proxy did not set.")
    return request.headers.get(name, "").encode("latin-1").decode(errors="replace").strip()


def _grant(name: str, groups: str) -> tuple[str, str]:
    """The highest role of any group, and its tenant."""
    held = {group.strip() for group in groups.split(",")}
    grants = {grant for group, grant in settings.PROXY_LOGIN_ROLES if group in held}
    if not grants:
        _disown(name)
        raise Forbidden(f"The proxy knows you as {quoted(name)}, but none of your groups has a role here.")
    role = max((role for role, _ in grants), key=Role.values.index)
    tenants = sorted(tenant for each, tenant in grants if each == role)
    if len(tenants) > 1:
        raise Forbidden(f"Your groups name the tenants {' and '.join(tenants)}, but a user belongs to one.")
    return role, tenants[0]


def _disown(name: str) -> None:
    user = User.objects.filter(username=name, source=User.Source.PROXY).first()
    if user and ownership.losses(user, NOBODY):
        with writing():
            ownership.cut_back(user, NOBODY, f"None of the groups of {user} has a role.", actor=_PROXY)


def _account(name: str) -> User | None:
    alike = list(User.objects.select_related("tenant").filter(username__iexact=name))
    if any(user.source == User.Source.LOCAL for user in alike):
        raise Forbidden(
            f"The proxy knows you as {quoted(name)}, which is a local account. "
            "Log in with its password, or have an admin hand it to the proxy."
        )
    user = next((user for user in alike if user.username == name), None)
    if not all(each.is_active for each in alike):
        raise Forbidden(f"An admin has locked the account {quoted(name)}.")
    return user


@writing()
def _follow(name: str, role: str, tenant: str) -> User:
    user = _account(name) or User(username=name, source=User.Source.PROXY)
    user.set_unusable_password()
    user.role, user.tenant = role, Tenant.objects.filter(name=tenant).first()
    if tenant and user.tenant is None:
        raise Forbidden(f"Your group belongs to the tenant {tenant}, which does not exist.")
    follow_user(user, actor=_PROXY)
    try:
        audit.save(user, _PROXY)
    except ValidationError as error:
        raise Forbidden(f"The proxy's name for you, {quoted(name)}, cannot be used. {error.messages[0]}") from None
    return user
