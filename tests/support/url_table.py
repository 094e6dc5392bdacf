"""Every route that Django serves, with its methods. A list's bulk action counts as a method."""

import re
from types import SimpleNamespace

from django.urls import URLResolver, get_resolver
from django.utils.regex_helper import normalize

from apps.access.models import User
from apps.core.pages.lists import ListPage

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


def routes(patterns, prefix="/"):
    for route in patterns:
        template, names = normalize(route.pattern.regex.pattern)[0]
        path = prefix + template % {name: f"{{{name}}}" for name in names}
        yield from routes(route.url_patterns, path) if isinstance(route, URLResolver) else [(path, route.callback)]


def methods_of(view):
    kind = getattr(view, "cls", None) or getattr(view, "view_class", None)
    if kind is None:
        return ["GET"]
    handled = [name for name in kind.http_method_names if name in getattr(view, "actions", dir(kind))]
    methods = [method for method in METHODS if method.lower() in handled]
    if issubclass(kind, ListPage):
        page = kind(request=SimpleNamespace(user=User(role="admin")))
        return ["GET", *(action.label.replace(" ", "-") for action in page.bulk_actions)]
    return methods


def starred(template):
    return re.sub(r"\{\w+\}", "*", template)


EVERY_ROUTE = list(routes(get_resolver().url_patterns))
ADMIN_SITE = [template for template, _ in EVERY_ROUTE if template.startswith("/admin/")]
CALLS = [(method, path) for path, view in EVERY_ROUTE if path not in ADMIN_SITE for method in methods_of(view)]
