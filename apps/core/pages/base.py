"""A console page, and a page that keeps itself up to date."""

import hashlib
import time
from typing import Any, NamedTuple

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils import timezone
from django.views.generic import TemplateView
from django_htmx.http import HttpResponseClientRefresh

from apps.core.actor import Actor, Role, actor_of
from apps.core.errors import Refusal

SEEN_HEADER = "X-Trimtab-Seen"
REST_FACTOR = 100  # so an open page takes about a hundredth of a core
LONGEST_REST = 10  # seconds


def is_htmx(request: HttpRequest) -> bool:
    return bool(getattr(request, "htmx", False))


class Page(TemplateView):
    role: str = Role.VIEWER
    title = ""
    section = ""  # its tab: see apps.console.navigation

    @property
    def actor(self) -> Actor:
        return actor_of(self.request)

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if not request.user.is_authenticated:
            return HttpResponseClientRefresh() if is_htmx(request) else redirect_to_login(request.get_full_path())
        try:
            self.actor.require(self.role)
            return super().dispatch(request, *args, **kwargs)
        except Refusal as refusal:
            if is_htmx(request):
                return HttpResponse(str(refusal), "text/plain", status=refusal.status)
            return render(request, "refused.html", {"reason": str(refusal)}, status=refusal.status)


class LivePage(Page):
    """htmx asks for it again every few seconds, and gets just its `live` block, or 204 if that is unchanged.

    After each drawing the page rests, for longer the more that cost. Until then a poll only looks for `news`.
    """

    def news(self) -> object:
        """Cheap to read, and different whenever something has changed that must not wait."""
        return None

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not is_htmx(request):
            return super().get(request, *args, **kwargs)
        began, now = time.monotonic(), timezone.now().timestamp()
        seen = _Seen.parse(request.headers.get(SEEN_HEADER, ""))
        news = _digest(repr((request.get_full_path(), self.actor.role, self.news())).encode())
        if seen.news == news and now < seen.rests_until <= now + 2 * LONGEST_REST:  # twice, for another server's clock
            return HttpResponse(status=204, headers={SEEN_HEADER: str(seen)})
        response = super().get(request, *args, **kwargs)
        rest = min((time.monotonic() - began) * REST_FACTOR, LONGEST_REST)
        drawn = _Seen(_digest(response.content), news, now + rest)
        if drawn.content == seen.content:
            response = HttpResponse(status=204)
        response[SEEN_HEADER] = str(drawn)
        return response

    def render_to_response(self, context: dict[str, Any], **options: Any) -> HttpResponse:
        layout = "layout/fragment.html" if is_htmx(self.request) else "layout/live.html"
        return render(self.request, self.get_template_names(), {**context, "layout": layout}, **options)


class _Seen(NamedTuple):
    """What a browser has. It hands this back with each poll, so any web process can answer."""

    content: str = ""
    news: str = ""
    rests_until: float = 0

    def __str__(self) -> str:
        return f"{self.content} {self.news} {self.rests_until:.3f}"

    @classmethod
    def parse(cls, header: str) -> "_Seen":
        try:
            content, news, rests_until = header.split()
            return cls(content, news, float(rests_until))
        except ValueError:
            return cls()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
