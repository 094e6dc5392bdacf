"""Django's admin over every model, for looking only: a change there would bypass actions, audit and index."""

from typing import Any

from django.apps import apps
from django.contrib import admin
from django.contrib.auth.views import redirect_to_login
from django.db import models
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apps.core.sealed_fields import SealedField

_SECRET = {
    "password",
    "digest",
    "token_digest",
    "session",
    "key_fingerprint",
}
_MOST_COLUMNS = 7


def _is_secret(field: models.Field) -> bool:
    return field.name in _SECRET or isinstance(field, SealedField)


class ReadOnlySite(admin.AdminSite):
    site_header = site_title = "Trimtab's database (read-only)"

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if request.user.is_authenticated:
            return render(request, "refused.html", {"reason": "This needs the admin role."}, status=403)
        return redirect_to_login(request.GET.get("next", "/admin/"))

    def get_urls(self) -> list[Any]:
        return [url for url in super().get_urls() if "password" not in (getattr(url, "name", None) or "")]


class ReadOnly(admin.ModelAdmin):
    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        fields = (*self.opts.concrete_fields, *self.opts.many_to_many)
        return [field.name for field in fields if not _is_secret(field)]

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        short = [field for field in self.opts.concrete_fields if not isinstance(field, models.JSONField)]
        return [field.attname for field in short if not _is_secret(field)][:_MOST_COLUMNS]

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return False

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True  # the site admits admins only

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_module_permission = has_view_permission
    has_add_permission = has_delete_permission = has_change_permission


site = ReadOnlySite()
site.register([model for model in apps.get_models() if model.__module__.startswith("apps.")], ReadOnly)
