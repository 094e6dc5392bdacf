"""A console page, and a page that keeps itself up to date."""

import hashlib
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.views.generic import TemplateView
from django_htmx.http import HttpResponseClientRefresh

from apps.core.actor import Actor, Role, actor_of
from apps.core.errors import Refusal

SEEN_HEADER = "X-Trimtab-Seen"


def is_htmx(request: HttpRequest) -> bool:
    return bool(getattr(request, "htmx", False))


class Page(TemplateView):
    role: str = Role.VIEWER
    title = ""
    section = ""  # the entry to mark in the navigation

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
    """htmx asks for it again every few seconds, and gets just its `live` block, or 204 if that is unchanged."""

    def render_to_response(self, context: dict[str, Any], **options: Any) -> HttpResponse:
        layout = "layout/fragment.html" if is_htmx(self.request) else "layout/live.html"
        response = render(self.request, self.get_template_names(), {**context, "layout": layout}, **options)
        if is_htmx(self.request):
            fingerprint = hashlib.sha256(response.content).hexdigest()[:32]
            if self.request.headers.get(SEEN_HEADER) == fingerprint:
                response = HttpResponse(status=204)
            response[SEEN_HEADER] = fingerprint
        return response
